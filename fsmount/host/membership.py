"""Which run this process is in, even if its environment has been emptied, as MCP clients do."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from fsmount.host.control_socket import exchange, store_path
from fsmount.host.mounts import FILESYSTEM_TYPE, read_mounts
from policy.names import CONTEXT_FILE, DEFAULT_MISSION, SANDBOX_SLOTS, SCRATCH_SLOT, STATE_FOLDER

AGENT_VARIABLE = "SLOTFS_AGENT"


class Membership(NamedTuple):
    slots: str
    """The folder that holds the run's slots."""
    mission: str
    run: str
    """Empty if it cannot be told."""


@functools.cache
def current_run() -> Membership | None:
    if slots := os.environ.get("SLOTFS_SLOTS"):
        return Membership(
            slots, os.environ.get("SLOTFS_MISSION", DEFAULT_MISSION), os.environ.get("SLOTFS_RUN", "")
        )
    with contextlib.suppress(OSError):
        return _by_mounts() or _by_hook() or _by_supervisor()
    return None


def _by_mounts() -> Membership | None:
    """In a sandbox, the sources of the binds name the mission and the run."""
    context = f"{SANDBOX_SLOTS}/{CONTEXT_FILE}"
    if not os.path.isdir(SANDBOX_SLOTS):
        return None
    mounts = {mount.point: mount for mount in read_mounts()}
    if context not in mounts or mounts[context].type != FILESYSTEM_TYPE:
        return None
    scratchpad = mounts.get(f"{SANDBOX_SLOTS}/{SCRATCH_SLOT}")
    mission = os.path.basename(mounts[context].root).removesuffix(".md")
    return Membership(SANDBOX_SLOTS, mission, os.path.basename(scratchpad.root) if scratchpad else "")


def _by_hook() -> Membership | None:
    """Only the daemon knows which conversation a process belongs to. It is asked if any is live."""
    with contextlib.suppress(OSError):
        if any("." in name for name in os.listdir(f"{store_path()}/{STATE_FOLDER}/live")):
            slots = json.loads(exchange(b'["hello",{}]\n'))["result"].get("slots")
            return Membership(slots, *slots.split("/")[-2:]) if slots else None
    return None


def _by_supervisor() -> Membership | None:
    """Without a sandbox, the `slotfs` that started the run holds the folder of its links open."""
    for pid in (pid for pid, name in _ancestors() if name == b"slotfs"):
        for entry in list(os.scandir(f"/proc/{pid}/fd")):
            path = os.readlink(entry)
            if match := re.search(f"/{re.escape(STATE_FOLDER)}/slots/([^/]+)/([^/]+)$", path):
                return Membership(path, match[1], match[2])
    return None


def has_context_already() -> bool:
    """Whether this process serves a program that gets the context from `slotfs agent` or from our hooks."""
    if current_run() is None:
        return False
    own = (environment.get(AGENT_VARIABLE) for environment in chain([os.environ], ancestor_environments()))
    return any(own) or _by_hook() is not None


def ancestor_environments() -> Iterator[Mapping[str, str]]:
    """From the parent up, as far as they can be read."""
    import psutil

    with contextlib.suppress(OSError, psutil.Error):
        for pid, _ in _ancestors():
            yield psutil.Process(pid).environ()


def _ancestors() -> Iterator[tuple[int, bytes]]:
    """The id and the name of each, from the parent up."""
    pid = os.getppid()
    while pid > 1:
        with open(f"/proc/{pid}/stat", "rb") as status:
            name, _, rest = status.read().partition(b"(")[2].rpartition(b")")
        yield pid, name
        pid = int(rest.split()[1])
