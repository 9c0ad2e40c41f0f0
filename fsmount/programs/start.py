"""From a program's name to that program in a run of its project's mission."""

import contextlib
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from backends.store import Store
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.launch import ensure_mounted
from fsmount.client.projects import init_if_needed
from fsmount.client.runs import StartedRun
from fsmount.client.slots import choose_mission
from fsmount.host.places import Places
from fsmount.programs import claude, codex, copilot, gemini, opencode
from fsmount.programs.adapter import Handover, made_folder
from fsmount.runs.caches import Caches
from fsmount.runs.launch import Launch, Program, RunOptions, run_program
from fsmount.runs.records import RunRecords
from fsmount.sandbox.plan import private_folder
from policy.callers import Run
from policy.errors import SlotfsError, UsageError
from policy.runs.sandbox import SandboxSettings

ADAPTERS = {
    "claude": claude.ADAPTER,
    "codex": codex.ADAPTER,
    "gemini": gemini.ADAPTER,
    "opencode": opencode.ADAPTER,
    "copilot": copilot.ADAPTER,
}
_CONVERSATION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|ses_\w{20,}")


def run_agent(
    places: Places, options: RunOptions, name: str, arguments: Sequence[str], notify: Callable[[str], None]
) -> int:
    """Returns the program's exit status."""
    with agent_program(name, arguments, notify, sandboxed=options.sandbox, store=places.home) as program:
        options.refuse_unfit()
        daemon = ensure_mounted(places).daemon
        if options.mission is None and (project := init_if_needed(daemon)):
            for line in project.report():
                notify(line)
        if options.name is None and ADAPTERS[name].resumes(arguments):
            mission = choose_mission(daemon, options.mission)
            options = options._replace(name=_run_to_resume(daemon, mission, name, arguments, notify))
        return run_program(daemon, places.home, options, program, notify)


def _run_to_resume(
    daemon: Daemon, mission: str, program: str, arguments: Sequence[str], notify: Callable[[str], None]
) -> str | None:
    """The earliest run that had the conversation whose id is among the `arguments`, and has not expired.

    Without an id the program chooses, once the run has started. The latest in this folder is then the guess.
    """
    ids = (_CONVERSATION_ID.fullmatch(word.rpartition("=")[2]) for word in arguments)
    named, stored = next(filter(None, ids), None), RunRecords(Store(daemon.home))
    runs = [
        run for run in daemon.ask(protocol.ListRuns(None)) if (run.mission, run.program) == (mission, program)
    ]
    records = {run.id: stored.get(Run(mission, run.id)) for run in runs}
    if named:
        had_it = (run for run in runs[::-1] if named[0] in records[run.id].conversations)
        if run := next((run for run in had_it if run.state != "expired"), None):
            notify(f"Resuming run {run.id}, which had this conversation.")
            return run.id
    elif here := [run for run in runs if run.folder == os.getcwd() and records[run.id].conversations]:
        run = max(here, key=lambda run: records[run.id].ended or math.inf)
        if run.state == "idle":
            notify(f"Resuming run {run.id}, the latest here. For an earlier conversation, give its id.")
            return run.id
    notify("The conversation gets a new scratchpad: its run is expired, busy or unknown. --id names one.")
    return None


@contextlib.contextmanager
def agent_program(
    name: str,
    arguments: Sequence[str],
    notify: Callable[[str], None],
    *,
    sandboxed: bool,
    read_only: bool = False,
    store: str | None = None,
) -> Iterator[Program]:
    """One that is `read_only` has its prompt on standard input, in place of the context."""
    if name not in ADAPTERS:
        raise UsageError(
            f"There is no adapter for `{name}`. There are: {', '.join(ADAPTERS)}."
            " Start any other program with `slotfs run`."
        )
    adapter, found = ADAPTERS[name], shutil.which(name)
    if found is None:
        raise SlotfsError(f"{name} is not on your PATH. Install it: npm install -g {adapter.package}")
    executable = os.path.join(os.path.realpath(os.path.dirname(found)), name)
    with contextlib.ExitStack() as stack:
        files = stack.enter_context(private_folder())

        def launch(run: StartedRun, slots_folder: str) -> Launch:
            if adapter.manages(arguments):
                return Launch([executable, *arguments])
            records = _records(store, run.mission, name) if store else None
            handover = Handover(run, slots_folder, files, records, stack, sandboxed=sandboxed, notify=notify)
            handover.moments = () if read_only or adapter.has_hooks() else ("start", "prompt", "compact")
            handover.task = None if read_only else adapter.task_in(arguments)
            return adapter.launch(handover, executable, [*(adapter.piped if read_only else ()), *arguments])

        defaults = SandboxSettings(
            write=[made_folder(adapter.folder()), *adapter.more_state(), files], tmpdir="private"
        )
        yield Program(
            name,
            launch,
            defaults,
            [os.path.dirname(executable), _installation(executable)],
            is_agent=True,
        )


def _records(store: str, mission: str, program: str) -> Path:
    """Beside the mission's caches, where no run can write."""
    folder = Path(Caches(Store(store)).use(mission)[0]).with_name(program)
    folder.mkdir(exist_ok=True)
    return folder


def _installation(executable: str) -> str:
    top, in_package, _ = os.path.realpath(executable).partition("/node_modules/")
    return top + in_package.rstrip("/")
