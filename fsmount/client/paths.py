"""From a PATH on the command line to a place in a slot."""

import os
from collections.abc import Callable, Collection

from backends.store import MEMORY_FOLDERS
from fsmount.client.connection import Daemon
from fsmount.client.launch import mounted
from fsmount.client.slots import Slots, find_slots
from fsmount.host.membership import current_run
from policy.addresses import Address, SlotPath, is_area, spellings, split_address
from policy.errors import SlotfsError, UsageError
from policy.names import is_within


def locate(*given: str) -> tuple[list[SlotPath], Callable[[Address], str]]:
    """For a command that works inside a run and outside one. The function gives a slot's top folder."""
    if current_run() is None:
        daemon = mounted()
        return [in_tree(daemon, path) for path in given], daemon.folder_of
    slots = find_slots(None)
    return [_in_slots(slots, path) for path in given], slots.folders.__getitem__


def in_memory(daemon: Daemon, given: str) -> SlotPath:
    if not (place := in_tree(daemon, given)).slot.is_memory:
        raise SlotfsError(f"{place} is in a scratchpad, which keeps no versions. Only memories do.")
    return place


def in_tree(daemon: Daemon, given: str) -> SlotPath:
    """`given` is a real path, in the mount or the store, or starts with a slot's address."""
    tops = {daemon.mountpoint: ""} | {
        f"{daemon.home}/{at}": f"{area}/" for area, at in MEMORY_FOLDERS.items()
    }
    real = _up_to_last_name(given, tops, ())
    top = next((top for top in tops if is_within(real, top)), None)
    place = split_address(os.path.normpath(given) if top is None else tops[top] + real[len(top) + 1 :])
    if place is None:
        raise UsageError(
            f"{given} is not in a slot. Give a path in the mount, or one such as shared/NAME/FILE."
        )
    return place


def _in_slots(slots: Slots, given: str) -> SlotPath:
    """For a run. `given` may also start with a slot's name."""
    by_real = {os.path.realpath(folder): address for address, folder in slots.folders.items()}
    names = sorted(address.slot_name for address in slots.folders)
    real, relative = _up_to_last_name(given, by_real, names), os.path.normpath(given)
    starts = [(real, top, address) for top, address in by_real.items()]
    starts += [(relative, start, at) for at in slots.folders for start in spellings(at, slots.mission)]
    for path, start, address in starts:
        if is_within(path, start):
            return SlotPath(address, path[len(start) + 1 :])
    raise UsageError(f"{given} is not in a slot of this run. Start it with one of: {', '.join(names)}.")


def _up_to_last_name(given: str, tops: Collection[str], names: Collection[str]) -> str:
    """The real path, except that links are not followed once it has entered one of `tops`.

    Empty if `given` begins like an address or with one of `names`, and the working folder lacks that name.
    """
    first = given.partition("/")[0]
    if (is_area(first) or first in names) and not os.path.lexists(first):
        return ""
    path = os.path.abspath(os.path.expanduser(given))
    parts = path.split("/")
    for length in range(2, len(parts) + 1):
        start = os.path.realpath("/".join(parts[:length]))
        if any(is_within(start, top) for top in tops):
            return "/".join([start, *parts[length:]])
    return path
