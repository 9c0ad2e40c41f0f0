"""From a PATH on the command line to a place in a slot. The client looks at its own filesystem for us."""

import contextlib
import os
import re
from typing import NamedTuple

from backends.store import MEMORY_FOLDERS
from fsmount.cli.requests import Text
from fsmount.daemon.call import Call
from fsmount.vfs.slots import service
from fsmount.vfs.slots.symlinks import resolve
from policy.addresses import MISSIONS, SCRATCHPADS, Address, SlotPath, is_area, spellings, split_address
from policy.errors import SlotfsError, UsageError
from policy.names import NO_MISSION, SANDBOX_SLOTS, is_within
from policy.notes.encoding import is_note

_LAST_LINE = 1_000_000


class _Seen(NamedTuple):
    """A path as the client sees it."""

    real: Text
    has_first_name: bool
    exists: bool
    is_folder: bool


def _tops(call: Call) -> dict[str, str]:
    """The folders that hold slots, each with what the addresses in it start with."""
    home, mountpoint = call.core.store.home, call.core.mountpoint
    tops = {f"{home}/{folder}": f"{area}/" for area, folder in MEMORY_FOLDERS.items()}
    return tops | ({mountpoint: ""} if mountpoint else {f"{home}/{SCRATCHPADS}": f"{SCRATCHPADS}/"})


def _seen(call: Call, given: str) -> _Seen:
    seen: _Seen = call.ask("path", _Seen, given, [*_tops(call), *filter(None, [call.origin.slots])])
    return seen


def _as_in_tree(call: Call, given: str, names: list[str]) -> str:
    """A real path in a slot as the tree has it, or as its run has it. Any other stays as it was given."""
    seen, first = _seen(call, given), given.partition("/")[0]
    if seen.has_first_name or not (is_area(first) or first in names):
        for top, start in (_tops(call) | {call.origin.slots or "\0": ""}).items():
            if is_within(seen.real, top):
                return start + seen.real[len(top) + 1 :]
    return os.path.normpath(given)


async def locate(call: Call, given: str) -> SlotPath:
    """`given` is a real path, in the mount or the store, or starts with a slot's address or name."""
    if call.caller.run or not call.is_owner:
        return await _in_own_slots(call, given)
    if place := split_address(_as_in_tree(call, given, [])) or await _in_project(call, given):
        return place
    raise UsageError(f"{given} is not in a slot. Give a path in the mount, or one such as shared/NAME/FILE.")


async def _in_own_slots(call: Call, given: str) -> SlotPath:
    addresses = call.slots(mission := await call.mission())
    names = sorted(address.slot_name for address in addresses)
    path = _as_in_tree(call, given, names)
    for address in addresses:
        for start in (start for start in spellings(address, mission) if is_within(path, start)):
            return SlotPath(address, path[len(start) + 1 :])
    raise UsageError(f"{given} is not in a slot of this run. Start it with one of: {', '.join(names)}.")


async def _in_project(call: Call, given: str) -> SlotPath | None:
    """As `recall` and a run name it, or a note of the project's own memory."""
    mission, path = await call.mission(), os.path.normpath(given).removeprefix(f"{SANDBOX_SLOTS}/")
    memories, (first, _, rest) = call.core.slots.config.memories, path.partition("/")
    if (named := Address.of_slot(first, mission)) in memories:
        return SlotPath(named, rest)
    own = SlotPath(Address.of(MISSIONS, mission), path)
    is_inside = own.slot in memories and first not in ("", ".", "..", "~")
    is_deleted_note = is_note(path) and not _seen(call, given).exists
    return own if is_inside and (is_deleted_note or await mode_at(call, own)) else None


async def in_memory(call: Call, given: str) -> SlotPath:
    if not (place := (await with_lines(call, given))[0]).slot.is_memory:
        raise SlotfsError(f"{place} is in a scratchpad, which keeps no versions. Only memories do.")
    if place.slot.traits.imported:
        raise SlotfsError(
            f"{place} is a conversation, which has no versions. Open it, or use `slotfs recall`."
        )
    return place


async def project_named_by(call: Call, given: str) -> str | None:
    """The mission, if `given` is a folder of a project and names nothing in a slot."""
    if not (seen := _seen(call, given)).is_folder:
        return None
    with contextlib.suppress(UsageError):
        await locate(call, given)
        return None
    return None if (mission := await call.core.mission_at(call, seen.real, False)) == NO_MISSION else mission


async def with_lines(call: Call, given: str) -> tuple[SlotPath, range | None]:
    """`given` may end in `:LINE` or `:FIRST-LAST`, unless a file has that very name."""
    if not (found := re.fullmatch(r"(.+):([0-9]{1,99})(?:-([0-9]{1,99}))?:?", given)):
        return await locate(call, given), None
    with contextlib.suppress(UsageError):
        if await mode_at(call, place := await locate(call, given)):
            return place, None
    first, last = (min(int(number), _LAST_LINE) for number in (found[2], found[3] or found[2]))
    return await locate(call, found[1]), range(first, last + 1)


async def mode_at(call: Call, place: SlotPath) -> int:
    """0 if nothing is there, or that cannot be told."""
    with contextlib.suppress(OSError, SlotfsError):
        slot = call.core.tree.root_of(place.slot).slot
        if (st := await service.lstat(slot, await resolve(slot, place.path, follow_last=False))) is None:
            return 0
        with contextlib.suppress(OSError):  # A link that leads nowhere is there all the same.
            st = await slot.backend.stat(await resolve(slot, place.path))
        return st.st_mode
    return 0
