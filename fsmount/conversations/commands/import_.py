"""`slotfs import`. It reads the user's transcripts, which is too much work for the daemon."""

import contextlib
import math
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator

from backends.store import Store
from fsmount.cli.launch import mounted
from fsmount.cli.options import AS_JSON, Command, flag, option
from fsmount.cli.output import err, out, out_json
from fsmount.cli.progress import showing
from fsmount.conversations.catalog import pages_of
from fsmount.conversations.following import configured_scope
from fsmount.conversations.importer import ImportReport, import_conversations
from fsmount.conversations.requests import IndexConversations
from fsmount.conversations.scope import Scope
from fsmount.conversations.titles import says_subject
from fsmount.conversations.upkeep import pages_in
from fsmount.host.worktrees import ancestors, project_place
from fsmount.programs.known import PROGRAMS
from fsmount.projects.requests import FindProject
from policy.config.projects import mission_name
from policy.errors import UsageError
from policy.text import count


@Command("Setting up")
def import_(
    every_project: bool = flag("--all", "Every project's, not only this one's."),
    dry_run: bool = flag("--dry-run", "Only say what would be imported."),
    trusted: list[str] | None = option("--trust", "PATH", "Take what was held back, at or below PATH."),
    as_json: bool = AS_JSON,
) -> None:
    """Keep this project's earlier conversations with agent programs as pages.

    Example: slotfs import --dry-run
    """
    daemon = mounted()
    if missing := [path for path in trusted or () if not os.path.lexists(path)]:
        raise UsageError(f"There is no {missing[0]} to trust. Name a transcript, or a folder of them.")
    scope = _of_all_projects(dry_run)
    if not every_project:
        mission, known = scope.mission_of(os.getcwd(), now := time.time()), configured_scope().mission_of
        if mission is None:
            raise UsageError("This folder cannot be a project. Go to one, or add --all.")
        scope = scope._replace(
            mission=mission, mission_of=known if known(os.getcwd(), now) else scope.mission_of
        )
    scope = scope._replace(trusted=[os.path.realpath(path) for path in trusted or ()])
    if scope.mission and scope.lifetime_of(scope.mission) is None:
        raise UsageError(
            f"Mission {scope.mission} keeps no conversations. Set `conversations = true` for it."
        )
    store = Store(daemon.home)
    is_first = not pages_in(store, scope.mission)
    with _progress_bar() as advance:
        report = import_conversations(store, os.environ, scope, dry_run=dry_run, on_progress=advance)
    with showing(lambda: "Indexing"):
        IndexConversations().ask()
    if not every_project:
        report.no_mission.clear()
    if as_json:
        out_json(report)
    else:
        _print_report(report, dry_run)
        if is_first and report.new and not dry_run:
            _print_next_steps(store, report.new[-1].partition("/")[0], every_project=every_project)


def _print_next_steps(store: Store, mission: str, *, every_project: bool) -> None:
    latest = pages_of(store.home, mission)[::-1]
    page = next((one for one in latest if says_subject(one.title)), latest[0])
    question = page.title if page.title.endswith("?") else f"{page.title.rstrip(' ….')}: what was decided?"
    agent = next(name for name, program in PROGRAMS.items() if page.head.program.startswith(program.title))
    where = f" --mission {shlex.quote(mission)}" if every_project else ""
    out(
        "",
        "Your agents can recall them now, and so can you:",
        f"  slotfs recall{where} {shlex.quote(question)}",
        f"To have an agent propose notes from them{', in the project' if every_project else ''}:",
        f"  slotfs tidy --agent {agent}",
    )


def _of_all_projects(dry_run: bool) -> Scope:
    """A folder gets its mission now. A dry run only supposes one."""
    configured, supposed = configured_scope(), set[str]()

    def mission_of(folder: str, at: float) -> str | None:
        if mission := configured.mission_of(folder, at):
            return mission
        present = os.path.realpath(next(one for one in ancestors(folder) if os.access(f"{one}/.", os.X_OK)))
        if not (place := project_place(present)).is_repository and not os.path.isdir(folder):
            return None
        if dry_run:
            supposed.add(mission := mission_name(place.top, lambda name: False))
            return mission
        mission, notices = FindProject(present, at, keeps=True).ask()
        err(*notices)
        return mission

    def lifetime_of(mission: str) -> float | None:
        return math.inf if mission in supposed else configured.lifetime_of(mission)

    return configured._replace(mission_of=mission_of, lifetime_of=lifetime_of)


def _print_report(report: ImportReport, dry_run: bool) -> None:
    for page in [*report.new, *report.grown] if dry_run else ():
        out(f"conversations/{page}")
    new, grown = count(len(report.new), "conversation"), len(report.grown)
    if not (report.new or grown):
        out("There is nothing new to import")
    elif dry_run:
        out(f"Would import {new}{f', and add to {grown:,}' if grown else ''}. Nothing was changed.")
    else:
        out(f"Imported {new}{f', and added to {grown:,}' if grown else ''}")
    for folder, number in sorted(report.no_mission.items()):
        remedy = (
            f"make {folder} anew, and import again"
            if folder
            else "import in the folder in which they took place"
        )
        err(f"Left {count(number, 'conversation')} of no known project: {remedy}.")
    for path, problem in report.problems.items():
        err(f"{path}: {problem}")
    for path, run in report.held.items():
        err(f"Held back {path}: the run {run}, of another mission, could have written it.")
    if report.held:
        err("If a conversation that was held back is yours, import it with --trust PATH.")


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Importing", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
