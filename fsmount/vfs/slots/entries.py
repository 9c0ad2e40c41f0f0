"""Adding, removing and renaming the entries of a stored folder."""

import errno
import os
import stat
from collections.abc import Awaitable, Callable

from backends.interface import RENAME_EXCHANGE, RENAME_NOREPLACE, Backend, Held, Stat, failure
from fsmount.vfs.slots.files import FileHandle, open_locked
from fsmount.vfs.slots.slot import Move
from fsmount.vfs.slots.stored import Stored, stamp_of
from policy.access import Act, decide_move, permitted_mode, reserved_name
from policy.callers import Caller


async def create_file(
    caller: Caller, folder: Stored, name: str, mode: int, flags: int
) -> tuple[FileHandle, Stat]:
    async with folder.slot.lock:
        return await create_locked(caller, folder, name, mode, flags)


async def create_locked(
    caller: Caller, folder: Stored, name: str, mode: int, flags: int
) -> tuple[FileHandle, Stat]:
    slot, path = folder.slot, folder.child_path(name)
    slot.check(caller, Act.CREATE, path)
    await slot.before_create(caller, path, stat.S_IFREG)
    try:
        file = await slot.backend.create(
            path, permitted_mode(caller, mode), exclusive=bool(flags & os.O_EXCL)
        )
    except FileExistsError:
        # The kernel had remembered a miss, and the file has since been put in the store.
        if flags & os.O_EXCL:
            raise
        node, _ = await existing(folder, name)
        if node.type != stat.S_IFREG:
            raise failure(errno.ESTALE) from None
        return await open_locked(caller, node, flags), await node.stat()
    found = await file.stat()
    node = folder.place(name, found)
    node.cached = stamp_of(found)
    handle = FileHandle(node, caller, file, flags | os.O_TRUNC)
    await slot.created(caller, node, found, handle)
    return handle, found


async def make(
    caller: Caller, folder: Stored, name: str, mode: int, maker: Callable[[Backend, str], Awaitable[None]]
) -> tuple[Stored, Stat]:
    """Add a folder, symlink or special file, of the type in `mode`."""
    slot = folder.slot
    async with slot.lock:
        path = folder.child_path(name)
        slot.check(caller, Act.CREATE, path, mode)
        await slot.before_create(caller, path, mode)
        await maker(slot.backend, path)
        node, found = await existing(folder, name)
        await slot.created(caller, node, found, None)
        return node, found


async def hard_link(caller: Caller, node: Stored, folder: Stored, name: str) -> tuple[Stored, Stat]:
    slot = folder.slot
    async with slot.lock:
        path = folder.child_path(name)
        decide_move(node.slot.spec.address, slot.spec.address, node.path)
        slot.check(caller, Act.HARD_LINK, path, node.type)
        slot.check(caller, Act.CHANGE, node.path, node.type)
        await slot.backend.link(node.located(), path)
        if node.type == stat.S_IFREG:
            slot.hard_links[node.identity] = node
        return await existing(folder, name)


async def remove(caller: Caller, folder: Stored, name: str, *, is_folder: bool) -> None:
    slot = folder.slot
    async with slot.lock:
        path = folder.child_path(name)
        node, found = await existing(folder, name)
        slot.check(caller, Act.REMOVE, path, node.type)
        await slot.before_remove(caller, node, found)
        held = await _hold_through(slot.backend, path, lambda: slot.backend.remove(path, folder=is_folder))
        node.drop_name(folder, name)
        await _bury(caller, node, held, replaced=False)


async def rename(
    caller: Caller, folder: Stored, name: str, new_folder: Stored, new_name: str, flags: int
) -> None:
    slot = folder.slot
    if flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE):
        raise failure(errno.EINVAL)
    async with slot.lock:
        old, new = folder.child_path(name), new_folder.child_path(new_name)
        decide_move(slot.spec.address, new_folder.slot.spec.address, old)
        moves = [await _checked_move(caller, folder, name, new)]
        if flags & RENAME_EXCHANGE:
            moves.append(await _checked_move(caller, new_folder, new_name, old))
        victim = None if flags else await _checked_victim(caller, new_folder, new_name)
        for move in moves:
            await slot.before_move(caller, move)

        def renaming() -> Awaitable[None]:
            return slot.backend.rename(old, new, flags, folders=any(move.node.is_folder for move in moves))

        held = await _hold_through(slot.backend, new, renaming) if victim else None
        if held is None:
            await renaming()
        moves[0].node.drop_name(folder, name)
        if displaced := new_folder.children.get(new_name):
            displaced.drop_name(new_folder, new_name)
        for move, place in zip(moves, [(new_folder, new_name), (folder, name)], strict=False):
            move.node.add_name(*place)
        if victim and held:
            await _bury(caller, victim, held, replaced=True)
        await slot.moved(caller, moves, replacing=victim is not None)


async def _checked_move(caller: Caller, folder: Stored, name: str, new: str) -> Move:
    slot, old = folder.slot, folder.child_path(name)
    node, found = await existing(folder, name)
    looks_inside = node.is_folder and (slot.spec.is_memory or slot.spec.rules.protected)
    move = Move(node, found, old, new, await slot.backend.walk(old, strict=True) if looks_inside else ())
    for old_path, new_path, entry in move.each():
        slot.check(caller, Act.REMOVE, old_path, entry.st_mode)
        slot.check(caller, Act.CREATE, new_path, entry.st_mode)
    return move


async def _checked_victim(caller: Caller, folder: Stored, name: str) -> Stored | None:
    try:
        node, found = await existing(folder, name)
    except FileNotFoundError:
        return None
    folder.slot.check(caller, Act.REMOVE, folder.child_path(name), node.type)
    await folder.slot.before_remove(caller, node, found)
    return node


async def existing(folder: Stored, name: str) -> tuple[Stored, Stat]:
    if not folder.path and not isinstance(folder.children.get(name, folder), Stored):
        raise reserved_name(name)
    found = await folder.slot.backend.stat(folder.child_path(name))
    return folder.place(name, found), found


async def _hold_through(backend: Backend, path: str, removal: Callable[[], Awaitable[None]]) -> Held:
    held = await backend.hold(path)
    try:
        await removal()
    except BaseException:
        held.close()
        raise
    return held


async def _bury(caller: Caller, node: Stored, held: Held, *, replaced: bool) -> None:
    """`node` has just lost a name."""
    try:
        await node.slot.removed(caller, node, held, await held.stat(), replaced=replaced)
    finally:
        if node.present:
            held.close()
        else:
            node.remains, node.removed_by = held, caller.author
            node.prune()
