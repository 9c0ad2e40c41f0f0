"""Telling processes apart, and finding what they use."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from backends.unreadable import suppress_unreadable
from fsmount.host.mounts import Mount, read_mounts, source_name
from policy.callers import Run
from policy.names import is_within

_SCRATCHPAD = re.compile("/scratchpads/([^/]+)/([^/]+)")


def birth_of(pid: int) -> str | None:
    """The boot's id and the process's start in ticks, which tell apart two processes that had this pid."""
    with suppress_unreadable(), open(f"/proc/{pid}/stat", "rb") as status:
        if fields := status.read().rpartition(b")")[2].split():
            return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}:{int(fields[19])}"
    return None


def locks_on(device: str) -> list[tuple[int, int]]:
    """The process and the inode of each lock that is held on `device`, as `MAJOR:MINOR`.

    The kernel handles the locks on our mount without asking the daemon.
    The process is -1 for a lock that belongs to an open file description.
    """
    major, minor = map(int, device.split(":"))
    prefix, held = f"{major:02x}:{minor:02x}:", []
    with open("/proc/locks") as table:
        for fields in map(str.split, table):
            if fields[1] != "->" and fields[5].startswith(prefix):  # Those with an arrow only wait.
                held.append((int(fields[4]), int(fields[5].removeprefix(prefix))))
    return held


def scratchpad_at(path: str) -> Run | None:
    """The run whose scratchpad holds `path`, which starts at the top of the tree or of the store."""
    match = _SCRATCHPAD.match(path)
    return Run(match[1], match[2]) if match else None


def all_mounts() -> Iterator[Mount]:
    """The mounts of every namespace that has a process."""
    seen: set[str] = set()
    for pid in psutil.pids():
        try:
            namespace = os.readlink(f"/proc/{pid}/ns/mnt")
        except OSError:
            namespace = str(pid)  # Another user's: its namespace is secret, but its mounts are not.
        if namespace not in seen:
            with suppress_unreadable():
                yield from read_mounts(pid)
                seen.add(namespace)


def bound_folders(home: str) -> set[str]:
    """The parts of this store's tree that are bind-mounted anywhere."""
    source = source_name(home)
    return {mount.root for mount in all_mounts() if mount.source == source and mount.root != "/"}


def scratchpads_in_use(home: str, mountpoint: str) -> dict[Run, str]:
    """Each scratchpad that a process uses, through the mount or in the store, and how. Blocks."""
    uses: dict[Run | None, str] = {}
    for pid in psutil.pids():
        for how, path in _paths_held_by(pid):
            # A path in a mount that has been detached, as after a crash, starts at that mount's top.
            top = next((top for top in (mountpoint, home) if is_within(path, top)), "")
            uses[scratchpad_at(path[len(top) :])] = how
    source, in_store = source_name(home), _store_within_its_filesystem(home)
    for mount in all_mounts():
        if mount.source == source:
            uses[scratchpad_at(mount.root)] = "bind mount"
        elif mount.device == in_store.device and is_within(mount.root, in_store.root or "/"):
            uses[scratchpad_at(mount.root[len(in_store.root) :])] = "bind mount"
    return {run: how for run, how in uses.items() if run}


def _store_within_its_filesystem(home: str) -> Mount:
    """The mount that holds the store, with the store's own path in that filesystem as its `root`."""
    holder = [mount for mount in read_mounts() if is_within(home, mount.point)]
    mount = max(reversed(holder), key=lambda mount: len(mount.point))
    mount.root = (mount.root.rstrip("/") + home[len(mount.point.rstrip("/")) :]).rstrip("/")
    return mount


def _paths_held_by(pid: int) -> Iterator[tuple[str, str]]:
    # Links are only read. psutil's open_files() would stat each one, and hang on a stuck network mount.
    if pid == os.getpid():
        return
    with suppress_unreadable():
        yield "working folder", os.readlink(f"/proc/{pid}/cwd")
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress_unreadable():
                yield "open file", os.readlink(f"/proc/{pid}/fd/{fd}")
