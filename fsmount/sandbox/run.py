"""`slotfs run`, from the mount to the closing words."""

import contextlib
import os
import shutil
import sys
from collections.abc import Sequence
from typing import NamedTuple

from fsmount.client.connection import Daemon, DaemonGone
from fsmount.client.launch import ensure_mounted
from fsmount.client.runs import StartedRun, start_run
from fsmount.host.places import Places
from fsmount.host.surroundings import Surroundings
from fsmount.sandbox import bubblewrap
from fsmount.sandbox.supervise import supervise
from fsmount.sandbox.view import View
from policy.errors import UsageError
from policy.names import SANDBOX_SLOTS


class RunOptions(NamedTuple):
    mission: str | None
    name: str | None
    writes: Sequence[str]
    network: bool
    sandbox: bool
    direct_scratch: bool


def run_command(places: Places, options: RunOptions, command: Sequence[str]) -> tuple[int, list[str]]:
    """Returns the command's exit status, and what to tell the user."""
    if not options.sandbox and (not options.network or options.direct_scratch):
        raise UsageError(
            "--no-network and --direct-scratch need the sandbox. Drop them, or drop --no-sandbox."
        )
    writes = [existing_path(path) for path in options.writes]
    program = bubblewrap.find_bubblewrap() if options.sandbox else None
    daemon = ensure_mounted(places).daemon
    around = Surroundings.from_json(daemon.ask("surroundings"))
    if program is not None:
        workdir = existing_path(".")
        view = bubblewrap.plan_view(View(workdir, writes), daemon, around, places.home)
        run = start_run(daemon, options.mission, options.name, hold=True, writable=[workdir, *writes])
        mounts = view.arguments() + bubblewrap.slot_arguments(
            run, daemon.home if options.direct_scratch else None
        )
        environment = environment_of(run, around, SANDBOX_SLOTS)
        if not run.has_scratchpad:
            environment.pop("TMPDIR", None)
        status = bubblewrap.run_sandboxed(program, mounts, command, environment, network=options.network)
    else:
        run = start_run(daemon, options.mission, options.name, hold=True)
        _link_slots(run)
        try:
            status = supervise(command, environment_of(run, around, run.links))
        except OSError as error:
            status = 127 if isinstance(error, FileNotFoundError) else 126
            return status, [f"Cannot run {command[0]}: {error.strerror}.", *_closing_words(daemon, run)]
    return status, _closing_words(daemon, run)


def existing_path(path: str) -> str:
    try:
        return os.path.realpath(os.path.expanduser(path), strict=True)
    except OSError as error:
        raise UsageError(f"A run cannot write in {path}: {error.strerror}. Make the folder first.") from None


def environment_of(run: StartedRun, around: Surroundings, slots_folder: str) -> dict[str, str]:
    inherited = around.credentials.taken_from(os.environ)
    environment = {name: value for name, value in inherited.items() if not name.startswith("SLOTFS_")}
    # The context tells agents to call `slotfs`. The user's may be a link in a folder that is out of sight.
    launcher = os.path.dirname(os.path.realpath(sys.argv[0]))
    path = environment.get("PATH", os.defpath)
    if shutil.which("slotfs", path=launcher) and launcher not in path.split(":"):
        environment["PATH"] = f"{path}:{launcher}"
    return environment | run.variables(slots_folder)


def _link_slots(run: StartedRun) -> None:
    os.makedirs(run.links, exist_ok=True)
    wanted = {bind.name: bind.source for bind in run.binds()}
    for entry in os.scandir(run.links):
        if entry.is_symlink() and os.readlink(entry) != wanted.get(entry.name):
            os.unlink(entry)
    for name, source in wanted.items():
        with contextlib.suppress(FileExistsError):
            os.symlink(source, f"{run.links}/{name}")


def _closing_words(daemon: Daemon, run: StartedRun) -> list[str]:
    ended = f"Run {run.id} of mission {run.mission} has ended."
    if run.has_scratchpad:
        ended += (
            f" Its scratchpad expires at {run.expires}." if run.expires else " Its scratchpad never expires."
        )
    try:
        warnings = daemon.ask("end_run", addresses=list(run.slots.values()))
    except DaemonGone:
        return [ended, f"The daemon stopped during the run, which lost its slots. Resume with --id {run.id}."]
    return [ended, *(f"Warning: {warning['message']}" for warning in warnings)]
