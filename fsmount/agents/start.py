"""From a program's name to that program in a run of its project's mission."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence

from fsmount.agents import claude, codex, gemini
from fsmount.agents.adapter import Handover
from fsmount.client.launch import ensure_mounted
from fsmount.client.projects import init_if_needed
from fsmount.client.runs import StartedRun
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
    with agent_program(name, arguments, notify, sandboxed=options.sandbox) as program:
        options.refuse_unfit()
        daemon = ensure_mounted(places).daemon
        if options.mission is None and (project := init_if_needed(daemon)):
            for line in project.report():
                notify(line)
        return run_program(daemon, places.home, options, program, notify)


@contextlib.contextmanager
def agent_program(
    name: str,
    arguments: Sequence[str],
    notify: Callable[[str], None],
    *,
    sandboxed: bool,
    read_only: bool = False,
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
            handover = Handover(run, slots_folder, files, stack, sandboxed=sandboxed, notify=notify)
            handover.task = None if read_only else adapter.task_in(arguments)
            return adapter.launch(handover, executable, [*(adapter.piped if read_only else ()), *arguments])

        defaults = SandboxSettings(write=[*adapter.state(), files], tmpdir="private")
        yield Program(name, launch, defaults, [os.path.dirname(executable), _installation(executable)])


def _installation(executable: str) -> str:
    top, in_package, _ = os.path.realpath(executable).partition("/node_modules/")
    return top + in_package.rstrip("/")
