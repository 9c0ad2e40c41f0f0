"""`promote`: copying a file or folder into a memory, whole or not at all."""

import contextlib
import os
import posixpath
import stat

from backends.interface import File, Stat
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import read_target, resolve
from policy.access.links import stays_inside
from policy.addresses import SlotPath
from policy.callers import Caller
from policy.edits import Edit, Kind, State
from policy.errors import SlotfsError, UsageError
from policy.names import RECORD_FILE, STAGING_PREFIX, WARNINGS_FILE, is_within, join


async def copy_into(
    origin: Slot,
    path: str,
    root: SlotRoot,
    given: str,
    caller: Caller,
    receipt: Receipt,
    *,
    overwrite: bool,
) -> SlotPath:
    """Returns where the copy is. Like `cp`, it goes inside a `given` destination that is a folder."""
    source, slot = SlotPath(origin.spec.address, path), root.slot
    if not (found := await _tree(origin, path)):
        raise SlotfsError(f"There is no {source}. Check the path.")
    # Links on the way are followed. A link to a file is a name like any other.
    with contextlib.suppress(OSError):
        if receipt.note is None and stat.S_ISDIR(
            (await slot.backend.stat(await resolve(slot, given))).st_mode
        ):
            given = join(given, posixpath.basename(str(source)))
    top = receipt.note or await resolve(slot, given, to_write=True, follow_last=False)
    destination, old = SlotPath(slot.spec.address, top), await _tree(slot, top)
    if origin is slot and is_within(top, path):
        raise UsageError(f"{source} cannot be promoted into itself. Choose another destination.")
    if old and not overwrite:
        if receipt.note:  # A repeated request: the copy was made before the daemon died.
            return destination
        raise SlotfsError(f"{destination} exists. Choose another name, or replace it with --overwrite.")

    edits = {
        inner: Edit(_below(top, inner), State(Kind.of(st.st_mode), stat.S_IMODE(st.st_mode)), None)
        for inner, st in old.items()
    }
    for inner, st in found.items():
        place = source._replace(path=_below(path, inner))
        if place.path not in (RECORD_FILE, WARNINGS_FILE):
            before = edits[inner].old if inner in edits else None
            copied = place if stat.S_ISREG(st.st_mode) else None
            edits[inner] = Edit(_below(top, inner), before, await _copy_of(origin, place, inner, st), copied)

    async def open_source(place: SlotPath) -> File:
        return await origin.backend.open(place.path, os.O_RDONLY)

    receipt.begin(top)
    await service.apply(root, caller, list(edits.values()), open_source)
    return destination


def _below(top: str, inner: str) -> str:
    return join(top, inner) if inner else top


async def _tree(slot: Slot, top: str) -> dict[str, Stat]:
    """What is at and below `top`, by its path from there."""
    if (st := await service.lstat(slot, top)) is None:
        return {}
    below = await slot.backend.walk(top, strict=True) if stat.S_ISDIR(st.st_mode) else []
    return {
        path[len(top) :].lstrip("/"): st for path, st in [(top, st), *below] if STAGING_PREFIX not in path
    }


async def _copy_of(origin: Slot, place: SlotPath, inner: str, st: Stat) -> State:
    if stat.S_ISDIR(st.st_mode):
        return State(Kind.FOLDER, st.st_mode & 0o777 | stat.S_IRWXU)
    if stat.S_ISREG(st.st_mode):
        return State(Kind.FILE, st.st_mode & 0o777)
    is_link = stat.S_ISLNK(st.st_mode)
    if is_link and inner and stays_inside(inner, target := await read_target(origin, place.path)):
        return State(Kind.LINK, 0o777, os.fsencode(target))
    what = "a symlink that leads out of what is promoted" if is_link else "a special file"
    raise SlotfsError(f"Nothing was promoted: {place} is {what}. Remove it, or put a copy there.")
