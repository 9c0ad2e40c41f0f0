"""From a PATH on the command line to a place in a slot."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from fsmount.client.connection import Daemon
from fsmount.client.launch import ensure_mounted
from fsmount.client.slots import find_slots
from fsmount.host.membership import current_run
from fsmount.host.places import Places
from policy.callers import Run
from policy.errors import UsageError
from policy.names import SCRATCH_SLOT, is_within

_DEPTHS = {"shared": 2, "missions": 2, "scratchpads": 3}
"""How many names an address has, by its first."""


class Place(NamedTuple):
    slot: str
    """Its address."""
    folder: str
    """The slot's top folder."""
    path: str

    @property
    def real(self) -> str:
        return f"{self.folder}/{self.path}" if self.path else self.folder

    def __str__(self) -> str:
        return f"{self.slot}/{self.path}" if self.path else self.slot


def locate(places: Callable[[], Places], *given: str) -> list[Place]:
    """For a command that works inside a run and outside one."""
    member = current_run()
    if member is None:
        daemon = ensure_mounted(places()).daemon
        return [in_tree(daemon, path) for path in given]
    slots = find_slots(places, None)
    scratchpad = Run(slots.mission, member.run).scratch_address
    addresses = {name: scratchpad if name == SCRATCH_SLOT else slots.address(name) for name in slots.folders}
    return [_in_slots(slots.folders, addresses, path) for path in given]


def in_tree(daemon: Daemon, given: str) -> Place:
    """`given` is a real path, in the mount or the store, or starts with a slot's address."""
    tops = {
        daemon.mountpoint: "",
        f"{daemon.home}/memories/shared": "shared/",
        f"{daemon.home}/memories/mission": "missions/",
    }
    real = _up_to_last_name(given, tops, _DEPTHS)
    top = next((top for top in tops if is_within(real, top)), None)
    parts = (os.path.normpath(given) if top is None else tops[top] + real[len(top) + 1 :]).split("/")
    depth = _DEPTHS.get(parts[0], len(parts) + 1)
    if len(parts) < depth:
        raise UsageError(
            f"{given} is not in a slot. Give a path in the mount, or one such as shared/NAME/FILE."
        )
    address = "/".join(parts[:depth])
    return Place(address, f"{daemon.mountpoint}/{address}", "/".join(parts[depth:]))


def _in_slots(folders: Mapping[str, str], addresses: Mapping[str, str], given: str) -> Place:
    """For a run, whose slots are `folders`. `given` may also start with a slot's name."""
    by_real = {os.path.realpath(folder): name for name, folder in folders.items()}
    real = _up_to_last_name(given, by_real, [*_DEPTHS, *folders])
    for top, name in by_real.items():
        if is_within(real, top):
            return Place(addresses[name], top, real[len(top) + 1 :])
    relative = os.path.normpath(given)
    for top, name in by_real.items():
        for prefix in (addresses[name], name):
            if is_within(relative, prefix):
                return Place(addresses[name], top, relative[len(prefix) + 1 :])
    raise UsageError(
        f"{given} is not in a slot of this run. Start it with one of: {', '.join(sorted(folders))}."
    )


def _up_to_last_name(given: str, tops: Collection[str], starts: Collection[str]) -> str:
    """The real path, except that links are not followed once it has entered one of `tops`.

    Empty if `given` begins with one of `starts`, and the working folder has nothing of that name.
    """
    first = given.partition("/")[0]
    if first in starts and not os.path.lexists(first):
        return ""
    path = os.path.abspath(os.path.expanduser(given))
    parts = path.split("/")
    for length in range(2, len(parts) + 1):
        start = os.path.realpath("/".join(parts[:length]))
        if any(is_within(start, top) for top in tops):
            return "/".join([start, *parts[length:]])
    return path
