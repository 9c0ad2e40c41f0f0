"""From a PATH on the command line to a place in a slot."""

import contextlib
import os
import re
from collections.abc import Callable, Collection

from backends.store import MEMORY_FOLDERS
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.files import mode_at
from fsmount.client.launch import mounted
from fsmount.client.slots import Slots, choose_mission, find_slots
from fsmount.host.membership import current_run
from policy.addresses import MISSIONS, Address, SlotPath, is_area, spellings, split_address
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION, SANDBOX_SLOTS, is_within
from policy.notes.encoding import is_note

_LAST_LINE = 1_000_000


def locate(*given: str) -> tuple[list[SlotPath], Callable[[Address], str]]:
    """For a command that works inside a run and outside one. The function gives a slot's top folder."""
    if current_run() is None:
        daemon = mounted()
        return [in_tree(daemon, path) for path in given], daemon.folder_of
    slots = find_slots(None)
    return [_in_slots(slots, path) for path in given], slots.folders.__getitem__


def in_memory(daemon: Daemon, given: str) -> SlotPath:
    if not (place := with_lines(daemon, given)[0]).slot.is_memory:
        raise SlotfsError(f"{place} is in a scratchpad, which keeps no versions. Only memories do.")
    if place.slot.traits.imported:
        raise SlotfsError(
            f"{place} is a conversation, which has no versions. Open it, or use `slotfs recall`."
        )
    return place


def is_projects_folder(daemon: Daemon, given: str) -> bool:
    """Whether it is a folder of a project, and names nothing in a slot."""
    if not os.path.isdir(given):
        return False
    with contextlib.suppress(UsageError):
        in_tree(daemon, given)
        return False
    return daemon.ask(protocol.ChooseMission(None, None, os.path.realpath(given))) != DEFAULT_MISSION


def with_lines(daemon: Daemon, given: str) -> tuple[SlotPath, range | None]:
    """`given` may end in `:LINE` or `:FIRST-LAST`, unless a file has that very name."""
    if not (found := re.fullmatch(r"(.+):([0-9]{1,99})(?:-([0-9]{1,99}))?:?", given)):
        return in_tree(daemon, given), None
    with contextlib.suppress(UsageError):
        if mode_at(daemon, place := in_tree(daemon, given)):
            return place, None
    first, last = (min(int(number), _LAST_LINE) for number in (found[2], found[3] or found[2]))
    return in_tree(daemon, found[1]), range(first, last + 1)


def in_tree(daemon: Daemon, given: str) -> SlotPath:
    """`given` is a real path, in the mount or the store, or starts with a slot's address."""
    tops = {daemon.mountpoint: ""} | {
        f"{daemon.home}/{at}": f"{area}/" for area, at in MEMORY_FOLDERS.items()
    }
    real = _up_to_last_name(given, tops, ())
    top = next((top for top in tops if is_within(real, top)), None)
    place = split_address(os.path.normpath(given) if top is None else tops[top] + real[len(top) + 1 :])
    if place is None and (place := _in_project(daemon, given)) is None:
        raise UsageError(
            f"{given} is not in a slot. Give a path in the mount, or one such as shared/NAME/FILE."
        )
    return place


def _in_project(daemon: Daemon, given: str) -> SlotPath | None:
    """As `recall` and a run name it, or a note of the project's own memory."""
    mission, path = choose_mission(daemon, None), os.path.normpath(given).removeprefix(f"{SANDBOX_SLOTS}/")
    memories = daemon.ask(protocol.ListMemories())
    first, _, rest = path.partition("/")
    if (named := Address.of_slot(first, mission)) in memories:
        return SlotPath(named, rest)
    own = SlotPath(Address.of(MISSIONS, mission), path)
    is_inside = own.slot in memories and first not in ("", ".", "..", "~")
    is_deleted_note = is_note(path) and not os.path.lexists(given)
    return own if is_inside and (is_deleted_note or mode_at(daemon, own)) else None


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
