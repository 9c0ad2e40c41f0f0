"""`slotfs setup`: the preview, the question, and the offers that follow."""

import contextlib
import os
import shutil
from pathlib import Path

from fsmount.automemory.requests import SyncAutoMemory
from fsmount.cli import client
from fsmount.cli.options import YES, Command, argument, flag
from fsmount.cli.output import agrees, confirm, err, out
from fsmount.host.places import find_places
from fsmount.host.worktrees import project_work_tree
from fsmount.programs.auto_memory import removal_mark
from fsmount.programs.known import PROGRAMS, program_named
from fsmount.programs.setup import LOGIN, Plan, installed_programs
from policy.errors import SlotfsError
from policy.names import STATE_FOLDER

_KNOWN = ", ".join(PROGRAMS)


@Command("Setting up")
def setup(
    programs: list[str] | None = argument(
        "[PROGRAM...]", f"Of {_KNOWN}. By default those that are installed."
    ),
    remove: bool = flag("--remove", "Take out what `setup` and `agent` have added."),
    login: bool = flag("--login", "Also mount at login, by a systemd user unit."),
    dry_run: bool = flag("--dry-run", "Only show each line that would change."),
    yes: bool = YES,
) -> int:
    """Give your agent programs memory in every conversation, however they are started.

    Example: slotfs setup
    """
    named = [program_named(name) for name in dict.fromkeys(programs or ())]
    names = [program.name for program in named or (PROGRAMS.values() if remove else installed_programs())]
    if not names:
        raise SlotfsError(f"No agent program was found. Install one, or name it: {_KNOWN}.")
    names += [LOGIN] if login or (remove and not programs) else []
    changing, failed = _preview(names, remove=remove, in_detail=dry_run)
    if changing and not dry_run:
        if not yes:
            out("With --dry-run, you see each line that changes.")
        confirm("Change these files?", yes=yes)
        failed |= not min(_apply(name, remove) for name in changing)
        if not remove:
            _offer(ask=not yes, with_login=not login)
    elif not failed or changing:
        out("Nothing was changed." if changing else "There is nothing to change.")
    if remove and not dry_run:
        _leave_notes(names)
    return int(failed)


def _preview(names: list[str], *, remove: bool, in_detail: bool) -> tuple[list[str], bool]:
    """Say what would change. Returns the names for which something would, and whether any has failed."""
    changing, failed = [], False
    for name in names:
        try:
            plan = Plan(name, find_places(), remove=remove)
        except SlotfsError as error:
            err(f"slotfs: {_title(name, name)} was left alone. {error}")
            failed = True
            continue
        if plan.changed:
            changing.append(name)
            out(f"{_title(name, 'At login')}: {_summary(plan, remove)}")
        for obstacle in () if remove else plan.obstacles:
            err(f"slotfs: {_title(name, name)}: {obstacle}")
        for file in plan.changed if in_detail else ():
            out(f"  {file}{' goes' if plan.after[file] is None else ''}")
            for line in plan.lines(file):
                out(f"    {line}")
    return changing, failed


def _summary(plan: Plan, remove: bool) -> str:
    files = ", ".join(map(_from_home, plan.changed))
    if remove:
        return f"take slotfs out of {files}."
    if not plan.program:
        return f"mount by a systemd user unit, in {files}."
    displaced = "".join(f" Ours replaces your {_from_home(setting)}." for setting in plan.displaced)
    return (
        f"add hooks, an MCP server and permissions to {files}.{displaced} {plan.program.setup_note}".strip()
    )


def _from_home(path: str) -> str:
    home = os.path.expanduser("~/")
    return f"~/{path.removeprefix(home)}" if path.startswith(home) else path


def _title(name: str, of_login: str) -> str:
    return of_login if name == LOGIN else PROGRAMS[name].title


def _apply(name: str, remove: bool) -> bool:
    subject = _title(name, "the mount at login")
    try:
        Plan(name, find_places(), remove=remove).apply()  # Anew: a running program may have saved meanwhile.
    except (OSError, SlotfsError) as error:
        err(f"slotfs: Could not change {subject}. {error}")
        return False
    if not remove:
        removal_mark(find_places().home, name).unlink(missing_ok=True)
    out(f"Took slotfs out of {subject}" if remove else f"Set up {subject}")
    return True


def _leave_notes(names: list[str]) -> None:
    """The programs' own folders of notes are brought up to date, and then left alone."""
    if os.path.isdir(Path(home := find_places().home, STATE_FOLDER)):
        with contextlib.suppress(client.NoDaemon):
            SyncAutoMemory().ask(home)
        for mark in (
            removal_mark(home, name) for name in names if name != LOGIN and PROGRAMS[name].auto_memory
        ):
            mark.parent.mkdir(0o700, exist_ok=True)
            mark.touch()


def _offer(*, ask: bool, with_login: bool) -> None:
    from fsmount.conversations.commands.import_ import import_

    is_in_project = project_work_tree(os.getcwd()) is not None
    whose = "this project" if is_in_project else "your projects"
    if ask and agrees(f"Import the earlier conversations of {whose}?"):
        import_.function(every_project=not is_in_project, dry_run=False, trusted=None, as_json=False)
    else:
        out("To make a project's earlier conversations searchable, run `slotfs import` in it.")
    if with_login and shutil.which("systemctl"):
        if ask and agrees("Mount at login, by a systemd user unit? Otherwise the first hook mounts."):
            _apply(LOGIN, remove=False)
        else:
            out("The first hook after a boot mounts the tree. To mount at login: `slotfs setup --login`.")
