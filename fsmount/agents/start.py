"""From a program's name to that program in a run of its project's mission."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence

from fsmount.agents import claude, codex, gemini
from fsmount.agents.adapter import Handover
from fsmount.client.launch import ensure_mounted
from fsmount.client.projects import init_if_needed
from fsmount.client.runs import StartedRun
from fsmount.host.places import Places
from fsmount.sandbox.run import Launch, Program, RunOptions, run_program
from policy.errors import SlotfsError, UsageError
from policy.runs.sandbox import SandboxSettings

ADAPTERS = {"claude": claude.ADAPTER, "codex": codex.ADAPTER, "gemini": gemini.ADAPTER}
# In RAM, since the context may quote a remote memory, which never reaches the disk in clear.
_RAM = "/dev/shm"


def run_agent(
    places: Places, options: RunOptions, name: str, arguments: Sequence[str], notify: Callable[[str], None]
) -> int:
    """Returns the program's exit status."""
    if name not in ADAPTERS:
        raise UsageError(
            f"There is no adapter for `{name}`. There are: {', '.join(ADAPTERS)}."
            " Start any other program with `slotfs run`."
        )
    adapter, found = ADAPTERS[name], shutil.which(name)
    if found is None:
        raise SlotfsError(f"{name} is not on your PATH. Install it: npm install -g {adapter.package}")
    options.refuse_unfit()
    executable = os.path.join(os.path.realpath(os.path.dirname(found)), name)
    daemon = ensure_mounted(places).daemon
    if options.mission is None and (project := init_if_needed(daemon)):
        for line in project.report():
            notify(line)
    with contextlib.ExitStack() as stack:
        files = stack.enter_context(
            tempfile.TemporaryDirectory("", "slotfs-", _RAM, ignore_cleanup_errors=True)
        )

        def launch(run: StartedRun, slots_folder: str) -> Launch:
            handover = Handover(run, slots_folder, files, stack, sandboxed=options.sandbox, notify=notify)
            handover.task = adapter.task_in(arguments)
            return adapter.launch(handover, executable, list(arguments))

        defaults = SandboxSettings(write=[*adapter.state(), files], tmpdir="private")
        readable = [os.path.dirname(executable), _installation(executable)]
        return run_program(daemon, places.home, options, Program(name, launch, defaults, readable), notify)


def _installation(executable: str) -> str:
    top, in_package, _ = os.path.realpath(executable).partition("/node_modules/")
    return top + in_package.rstrip("/")
