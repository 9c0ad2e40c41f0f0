"""Adding, removing and renaming the entries of a stored folder."""

import errno
import stat
from collections.abc import Awaitable, Callable
from functools import partial

from backends.anchor import RENAME_EXCHANGE, RENAME_NOREPLACE, failure
from backends.interface import Backend, PathHandle, Stat
from backends.locks import Pace
from fsmount.vfs.slots.changes import Changed, Create, Move, Moved, Remove, Removed
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot, rename_proof_stamp_of
from policy.access.decision import Act, decide_move, permitted_mode, reserved_name
from policy.callers import Caller
from policy.versions import Action


async def make(
    caller: Caller, folder: FileNode, name: str, mode: int, target: str = ""
) -> tuple[FileNode, Stat]:
    """Add a folder, a special file or a symlink to `target`, by the type in `mode`."""
    slot = folder.slot
    async with slot.lock:
        path = folder.child_path(name)
        slot.check(caller, Act.CREATE, path, mode)
        await slot.emit(Create(caller, path, mode))
        if stat.S_ISDIR(mode):
            await slot.backend.mkdir(path, stat.S_IMODE(mode), caller.author)
        elif stat.S_ISLNK(mode):
            await slot.backend.symlink(path, target, caller.author)
        else:
            await slot.backend.mknod(path, stat.S_IFMT(mode) | permitted_mode(caller, mode), caller.author)
        node, st = await existing(folder, name)
        node.echo_stamp = rename_proof_stamp_of(st)
        slot.touch(path)
        await slot.emit(Changed(caller, path, Action.CREATE, st))
        return node, st


async def hard_link(caller: Caller, node: FileNode, folder: FileNode, name: str) -> tuple[FileNode, Stat]:
    slot = folder.slot
    async with slot.lock:
        path = folder.child_path(name)
        decide_move(node.slot.spec.address, slot.spec.address, node.path)
        slot.check(caller, Act.HARD_LINK, path, node.type)
        slot.check(caller, Act.CHANGE, node.path, node.type)
        await slot.backend.link(await node.located(), path)
        if node.can_be_linked:
            folder.root.hard_links[node.identity] = node
        return await existing(folder, name)


async def remove(caller: Caller, folder: FileNode, name: str, *, is_folder: bool) -> None:
    slot = folder.slot
    async with slot.lock:
        path = folder.child_path(name)
        node, st = await existing(folder, name)
        slot.check(caller, Act.REMOVE, path, node.type)
        if node.is_folder != is_folder:  # The store has changed since the kernel looked.
            raise failure(errno.EISDIR if node.is_folder else errno.ENOTDIR)
        await slot.emit(Remove(caller, path, node, st))
        held = await _hold_through(slot.backend, path, lambda: slot.backend.remove(path, st, caller.author))
        node.drop_name(folder, name)
        await _after_unlink(Removed(caller, path, node, st), node, held)


async def rename(
    caller: Caller, folder: FileNode, name: str, new_folder: FileNode, new_name: str, flags: int
) -> None:
    slot = folder.slot
    if flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE):
        raise failure(errno.EINVAL)
    async with slot.lock:
        old, new = folder.child_path(name), new_folder.child_path(new_name)
        decide_move(slot.spec.address, new_folder.slot.spec.address, old)
        moves = [await _checked_move(caller, folder, name, new, flags)]
        if flags & RENAME_EXCHANGE:
            moves.append(await _checked_move(caller, new_folder, new_name, old, flags))
        victim, expected = (None, None) if flags else await _checked_victim(caller, new_folder, new_name)
        for move in moves:
            await slot.emit(move)
        has_folders = any(move.node.is_folder for move in moves)
        renaming = partial(slot.backend.rename, old, new, flags, expected, caller.author, folders=has_folders)
        held = await (_hold_through(slot.backend, new, renaming) if victim else renaming())
        moves[0].node.drop_name(folder, name)
        if displaced := new_folder.children.get(new_name):
            displaced.drop_name(new_folder, new_name)
        for move, place in zip(moves, [(new_folder, new_name), (folder, name)], strict=False):
            move.node.add_name(*place)
            move.node.echo_stamp = rename_proof_stamp_of(move.st)
            slot.touch(move.old)
            slot.touch(move.new)
        if victim and held and expected:
            await _after_unlink(Removed(caller, new, victim, expected, replaced=True), victim, held)
        await slot.emit(Moved(caller, moves, replacing=victim is not None))


async def _checked_move(caller: Caller, folder: FileNode, name: str, new: str, flags: int) -> Move:
    slot, old = folder.slot, folder.child_path(name)
    node, st = await existing(folder, name)
    looks_inside = node.is_folder and (slot.spec.is_memory or slot.spec.rules.protected)
    below = await slot.backend.walk(old, strict=True) if looks_inside else ()
    move = Move(caller, node, st, old, new, below, bool(flags & RENAME_EXCHANGE))
    pace = Pace()
    for old_path, new_path, entry in move.each():
        await pace()
        slot.check(caller, Act.REMOVE, old_path, entry.st_mode)
        slot.check(caller, Act.CREATE, new_path, entry.st_mode)
    return move


async def _checked_victim(caller: Caller, folder: FileNode, name: str) -> tuple[FileNode | None, Stat | None]:
    try:
        node, st = await existing(folder, name)
    except FileNotFoundError:
        return None, None
    folder.slot.check(caller, Act.REMOVE, path := folder.child_path(name), node.type)
    await folder.slot.emit(Remove(caller, path, node, st))
    return node, st


async def existing(folder: FileNode, name: str) -> tuple[FileNode, Stat]:
    if not folder.path and not isinstance(folder.children.get(name, folder), FileNode):
        raise reserved_name(name)
    st = await folder.slot.backend.stat(folder.child_path(name))
    return folder.place(name, st), st


async def folder_at(root: SlotRoot, path: str) -> FileNode:
    """The node of a folder that the kernel need not know. No link is followed."""
    folder: FileNode = root
    for name in path.split("/") if path else ():
        known = folder.children.get(name)
        folder = (
            known if isinstance(known, FileNode) and known.is_folder else (await existing(folder, name))[0]
        )
    return folder


async def _hold_through(backend: Backend, path: str, removal: Callable[[], Awaitable[None]]) -> PathHandle:
    held = await backend.hold(path)
    try:
        await removal()
    except BaseException:
        held.close()
        raise
    return held


async def _after_unlink(removed: Removed, node: FileNode, held: PathHandle) -> None:
    """Tell the observers that `node` has lost a name, and keep `held` if that was its last."""
    try:
        node.slot.touch(removed.path)
        await node.slot.emit(removed)
    finally:
        if node.present:
            held.close()
        else:
            node.unlinked_fd, node.removed_by = held, removed.caller.author
            node.root.note_unlinked(node)
            node.prune()
