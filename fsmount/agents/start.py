"""From a program's name to that program in a run of its project's mission."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from backends.caches import Caches
from backends.store import Store
from fsmount.agents import claude, codex, gemini
from fsmount.agents.adapter import Handover
from fsmount.client.launch import ensure_mounted
from fsmount.client.projects import init_if_needed
from fsmount.client.runs import StartedRun
from fsmount.client.slots import choose_mission
from fsmount.host.places import Places
from fsmount.sandbox.plan import private_folder
from fsmount.sandbox.run import Launch, Program, RunOptions, run_program
from policy.errors import SlotfsError, UsageError
from policy.runs.sandbox import SandboxSettings

ADAPTERS = {"claude": claude.ADAPTER, "codex": codex.ADAPTER, "gemini": gemini.ADAPTER}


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
            from fsmount.agents.conversations import run_to_resume

            mission = choose_mission(daemon, options.mission)
            records = _records(places.home, mission, name)
            options = options._replace(name=run_to_resume(daemon, mission, records, arguments, notify))
        return run_program(daemon, places.home, options, program, notify)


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
    """One that is `read_only` has its prompt on standard input, in place of the context.

    With a `store`, its conversations are noted there.
    """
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
            handover.task = None if read_only else adapter.task_in(arguments)
            return adapter.launch(handover, executable, [*(adapter.piped if read_only else ()), *arguments])

        defaults = SandboxSettings(write=[*adapter.state(), files], tmpdir="private")
        yield Program(
            name,
            launch,
            defaults,
            [os.path.dirname(executable), _installation(executable)],
            whole_work_tree=True,
        )


def _records(store: str, mission: str, program: str) -> Path:
    """Beside the mission's caches, where no run can write."""
    folder = Path(Caches(Store(store)).use(mission)[0]).with_name(program)
    folder.mkdir(exist_ok=True)
    return folder


def _installation(executable: str) -> str:
    top, in_package, _ = os.path.realpath(executable).partition("/node_modules/")
    return top + in_package.rstrip("/")
