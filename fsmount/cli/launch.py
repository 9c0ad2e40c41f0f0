"""Starting and stopping the daemon."""

import contextlib
import json
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from backends import syscalls
from fsmount.cli import client
from fsmount.cli.options import Command
from fsmount.cli.requests import Daemon, Hello, IsInRun, Restart, Unmount
from fsmount.host.ancestors import rejoin_run
from fsmount.host.home import USUAL_STORE
from fsmount.host.mounts import trees_of
from fsmount.host.places import LAST_MOUNT, Places, find_places, refuse_overlap
from policy.errors import NOT_IN_A_RUN, SlotfsError, UsageError, raise_reported_error
from policy.names import STATE_FOLDER

_STOP_SECONDS = 60


class Mounted(NamedTuple):
    daemon: Daemon
    is_new: bool
    starter: str | None = None
    """The config file that was written for a first start."""


def connect(home: str) -> Daemon | None:
    """None if no daemon serves this store."""
    with contextlib.suppress(client.NoDaemon):
        return Hello().ask(home)
    return None


def has_daemon_for(command: Command) -> bool:
    """Start one if the command needs that. Without one, it is carried out in the client."""
    if client.slots_folder() or rejoin_run():
        if not command.for_agents:
            raise SlotfsError(NOT_IN_A_RUN)
        return command.is_served
    try:
        if "XDG_DATA_HOME" in os.environ and not (
            os.environ.get("SLOTFS_HOME") or connect(find_places().home)
        ):
            _rejoin_usual_store()
        return bool(mounted() if command.mounts else connect(find_places().home))
    except client.OtherRelease:
        if command.is_served:
            raise
        return False


def _rejoin_usual_store() -> None:
    """An editor may have set XDG_DATA_HOME for itself, and so for its conversations' shells."""
    with contextlib.suppress(client.NoDaemon):
        if IsInRun().ask(usual := os.path.expanduser(USUAL_STORE)):
            os.environ["SLOTFS_HOME"] = usual


def mounted() -> Daemon:
    """The daemon of the user's store, which is started if need be."""
    return ensure_mounted(find_places()).daemon


def ensure_mounted(places: Places, *, allow_other: bool = False, by_owner: bool = False) -> Mounted:
    if daemon := serving(places):
        return Mounted(daemon, False)
    from backends.store import Store

    places, allow_other = as_before_crash(places, allow_other)
    refuse_overlap(places)
    with Store(places.home).lock("start", wait=True):
        if daemon := serving(places):
            return Mounted(daemon, False)
        starter = _spawn(places, allow_other, by_owner)
        daemon = connect(places.home)
    if daemon is None:
        raise SlotfsError(f"The daemon stopped at once. See {places.home}/{STATE_FOLDER}/daemon.log.")
    if daemon.mountpoint:
        os.statvfs(daemon.mountpoint)  # Returns only once the tree answers.
    return Mounted(daemon, True, starter)


def serving(places: Places) -> Daemon | None:
    """The daemon of this store, unless it has lost its tree."""
    daemon = connect(places.home)
    if daemon is None:
        return None
    if daemon.mountpoint and not trees_of(daemon.home):
        # Unmounted by hand, and kept alive by a copy of the mount in some other namespace.
        stop(daemon, force=True)
        return None
    if places.config and os.path.realpath(places.config) != os.path.realpath(daemon.config):
        raise UsageError(
            f"This store is mounted with the config {daemon.config}, not {places.config}."
            " Run `slotfs unmount` first, or use another store (--home)."
        )
    return daemon


def as_before_crash(places: Places, allow_other: bool) -> tuple[Places, bool]:
    """Fill in what the user did not name from the mount that was never unmounted, if there is one."""
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError, ValueError, TypeError),
        open(f"{places.home}/{STATE_FOLDER}/{LAST_MOUNT}") as file,
    ):
        config, mountpoint, wants_tree, allowed = json.load(file)
        wants_tree = places.wants_tree and (wants_tree or places.mountpoint is not None)
        places = Places(places.home, places.config or config, places.mountpoint or mountpoint, wants_tree)
        return places, allow_other or allowed
    return places, allow_other


def module_command(module: str, *arguments: str, python: str = sys.executable) -> list[str]:
    # -P keeps the working folder, which an agent may have written to, off the import path.
    return [python, "-P", "-X", "utf8", "-m", module, *arguments]


def _spawn(places: Places, allow_other: bool, by_owner: bool) -> str | None:
    import subprocess

    command = module_command("fsmount.daemon", json.dumps([places, allow_other, by_owner]))
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True, cwd="/"
    )
    complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    report = json.loads(done.stdout or "{}") or {
        "error": "The daemon could not start. Run `slotfs check`.",
        "exit_code": 1,
    }
    if "error" in report and complaint:
        report["error"] += f" ({complaint})"
    raise_reported_error(report)
    starter: str | None = report["starter"]
    return starter


def stop(daemon: Daemon, *, force: bool) -> None:
    with _awaiting_end(daemon.pid), contextlib.suppress(client.NoDaemon):
        Unmount(force).ask(daemon.home)


def terminate(home: str) -> None:
    """Stop a daemon that cannot be asked to, as a service manager would."""
    with contextlib.closing(client.connect(home)) as connection:
        pid, _, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    with _awaiting_end(pid):
        os.kill(pid, signal.SIGTERM)


def restart(daemon: Daemon) -> Daemon:
    """Returns the new one, once it serves."""
    with _awaiting_end(daemon.pid):
        Restart(sys.executable, daemon.pid).ask(daemon.home)
    if successor := connect(daemon.home):
        return successor
    raise SlotfsError(
        f"The new daemon has failed. See {daemon.home}/{STATE_FOLDER}/daemon.log, and run `slotfs mount`."
    )


@contextlib.contextmanager
def _awaiting_end(pid: int) -> Iterator[None]:
    process = syscalls.pidfd_open(pid)
    try:
        yield
        if not select.select([process], [], [], _STOP_SECONDS)[0]:
            raise SlotfsError(f"The daemon, process {pid}, has not stopped. Wait, or kill it.")
    finally:
        os.close(process)


def clear_crash(home: str) -> bool:
    """Detach the mount that a dead daemon left, if there is one."""
    if not trees_of(home):
        return False
    from backends.store import Store
    from fsmount.host.mountpoints import clear_dead

    store = Store(home)
    with store.lock("start", wait=True), store.without_daemon():
        (store.state / LAST_MOUNT).unlink(missing_ok=True)
        return clear_dead(store.home)
