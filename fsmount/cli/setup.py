"""`slotfs setup`: the preview, the question, and the offers that follow."""

import shutil

from fsmount.cli.options import YES, argument, flag
from fsmount.cli.output import agrees, confirm, err, out
from fsmount.client.connection import refuse_in_run
from fsmount.conversations.scope import PROGRAM_NAMES
from fsmount.host.places import find_places
from fsmount.programs.setup import LOGIN, Plan, installed_programs
from fsmount.programs.start import ADAPTERS
from policy.errors import SlotfsError, UsageError


def setup(
    programs: list[str] | None = argument("[PROGRAM...]", "By default those that are installed."),
    remove: bool = flag("--remove", "Take out what `setup` and `agent` have added."),
    login: bool = flag("--login", "Also mount at login, by a systemd user unit."),
    dry_run: bool = flag("--dry-run", "Only show what would change."),
    yes: bool = YES,
) -> int:
    """Give your agent programs memory in every conversation, however they are started.

    The programs are claude, codex, gemini, opencode and copilot.

    Example: slotfs setup
    """
    refuse_in_run()
    for name in set(programs or ()) - set(ADAPTERS):
        raise UsageError(f"There is no adapter for `{name}`. There are: {', '.join(ADAPTERS)}.")
    names = list(dict.fromkeys(programs or (ADAPTERS if remove else installed_programs())))
    if not names:
        raise SlotfsError(f"No agent program was found. Install one, or name it: {', '.join(ADAPTERS)}.")
    names += [LOGIN] if login or (remove and not programs) else []
    changing, failed = _preview(names, remove)
    if changing and not dry_run:
        confirm("Change these files?", yes=yes)
        failed |= not min(_apply(name, remove) for name in changing)
        if not remove:
            _offer(ask=not yes, with_login=not login)
    elif not failed or changing:
        out("Nothing was changed." if changing else "There is nothing to change.")
    return int(failed)


def _preview(names: list[str], remove: bool) -> tuple[list[str], bool]:
    """Returns those that would change, and whether any cannot."""
    changing, failed = [], False
    for name in names:
        try:
            plan = Plan(name, find_places(), remove=remove)
        except SlotfsError as error:
            err(f"slotfs: {PROGRAM_NAMES.get(name, name)} was left alone. {error}")
            failed = True
            continue
        for file in plan.changed:
            out(f"{PROGRAM_NAMES.get(name, 'At login')}: {file}{' goes' if plan.after[file] is None else ''}")
            for line in plan.lines(file):
                out(f"  {line}")
        if name == "codex" and plan.changed and not remove:
            out("Codex runs only hooks that you have approved. Each `trusted_hash` above is that approval.")
        changing += [name] if plan.changed else []
    return changing, failed


def _apply(name: str, remove: bool) -> bool:
    subject = PROGRAM_NAMES.get(name, "the mount at login")
    try:
        Plan(name, find_places(), remove=remove).apply()  # Anew: a running program may have saved meanwhile.
    except (OSError, SlotfsError) as error:
        err(f"slotfs: Could not change {subject}. {error}")
        return False
    out(f"Took slotfs out of {subject}" if remove else f"Set up {subject}")
    return True


def _offer(*, ask: bool, with_login: bool) -> None:
    from fsmount.cli.conversations import import_
    from fsmount.client.projects import current_work_tree

    whose = "this project" if current_work_tree() else "your projects"
    if ask and agrees(f"Import the earlier conversations of {whose}?"):
        import_(every_project=current_work_tree() is None, dry_run=False, trusted=None, as_json=False)
    else:
        out("To make a project's earlier conversations searchable, run `slotfs import` in it.")
    if with_login and shutil.which("systemctl"):
        if ask and agrees("Mount at login, by a systemd user unit? Otherwise the first hook mounts."):
            _apply(LOGIN, remove=False)
        else:
            out("The first hook after a boot mounts the tree. To mount at login: `slotfs setup --login`.")
