"""A memory by path: reading it, and the one way in which slotfs itself changes it.

`apply` asks the same rules and tells the same observers as the FUSE handlers do.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Sequence

import trio

from backends.anchor import failure
from backends.interface import Attached, OpenSource, Stat
from backends.locks import Pace
from backends.staging import Intent
from fsmount.vfs.cache import Event
from fsmount.vfs.slots import changes, files
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile, SlotRoot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import read_target
from policy.access.decision import decide_edit
from policy.callers import Caller
from policy.edits import Append, Edit, Kind, State, in_working_order, rebased
from policy.errors import Refusal
from policy.names import STAGING_PREFIX
from policy.versions import Action

_READERS_TIMEOUT_SECONDS = 0.25


async def lstat(slot: Slot, path: str) -> Stat | None:
    """None if nothing is at `path`. No link on the way is followed, so nothing is below one."""
    try:
        return await slot.backend.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


async def read(slot: Slot, path: str, largest: int) -> State | None:
    """What is at `path`, without the content of a file that is past `largest` or cannot be read."""
    if (st := await lstat(slot, path)) is None:
        return None
    state = State(Kind.of(st.st_mode), stat.S_IMODE(st.st_mode))
    if state.kind is Kind.LINK:
        return state._replace(data=os.fsencode(await read_target(slot, path))) if largest >= 0 else state
    with contextlib.suppress(PermissionError):
        if stat.S_ISREG(st.st_mode) and st.st_size <= largest:
            return state._replace(data=(await slot.backend.peek(path, 0, largest))[1])
    return state


async def names(slot: Slot, folder: str) -> list[str]:
    return [name for name in await slot.backend.names(folder) if not name.startswith(STAGING_PREFIX)]


async def apply(
    root: SlotRoot,
    caller: Caller,
    edits: Sequence[Edit] | Append,
    open_source: OpenSource | None = None,
    attached: Attached = (),
) -> None:
    """Make all of the edits or none, also across a crash. Missing folders are made. Waits for the disk.

    Raises a Refusal with the path at fault, or Outdated if that is not as its edit expects. It waits
    for the kernel, so no handler of a request about these paths may call it.
    """
    if isinstance(edits, Append):
        return await files.append(caller, root, edits, attached)
    slot = root.slot
    edits = in_working_order([*edits, *await _missing_folders(slot, edits)], lambda edit: edit.path)
    for edit in edits:
        decide_edit(caller, slot.spec, edit)
    made: list[tuple[Edit, FileNode | None]] = []
    try:
        async with slot.backend.staged(edits, caller.author, open_source, attached) as commit, slot.lock:
            checked = [await _checked(root, caller, edit) for edit in edits]
            made = [(edit, root.known(edit.path)) for edit, _ in checked]
            await commit([edit for edit, _ in made], await _ready_handles(root, made))
            await _tell_observers(root, caller, checked)
    finally:
        await _tell_kernel(root, made)


async def recover(root: SlotRoot, intent: Intent) -> None:
    """Finish the edits that an earlier daemon died in, as their author's. Before anything is served."""
    slot = root.slot
    async with slot.backend.recovered(intent):
        for path in dict.fromkeys(step.path for step in intent.steps):
            await slot.emit(changes.Recovered(intent.author, path))
        await slot.emit(changes.Applied())


async def _missing_folders(slot: Slot, edits: Sequence[Edit]) -> list[Edit]:
    planned, missing = {edit.path: edit.new for edit in edits}, []
    for edit in edits:
        folder = edit.path
        while edit.new and (folder := folder.rpartition("/")[0]):
            is_planned = folder in planned
            if not is_planned:
                planned[folder] = (now := await read(slot, folder, -1)) or State(Kind.FOLDER, 0o755)
                missing += [] if now else [Edit(folder, None, planned[folder])]
            if (state := planned[folder]) is None or state.kind is not Kind.FOLDER:
                reason = "A file or a symlink stands where its folder was"
                raise Refusal(errno.ENOTDIR, f"{folder}/", reason, "Move that away")
            if is_planned:
                break
    return missing


async def _checked(root: SlotRoot, caller: Caller, edit: Edit) -> tuple[Edit, Stat | None]:
    """The edit from the path as it is now, which the observers have agreed to, and the path's attributes."""
    slot, path, node = root.slot, edit.path, root.known(edit.path)
    await trio.lowlevel.checkpoint()
    is_compared = edit.old is not None and edit.old.data is not None
    edit = rebased(edit, await read(slot, path, 2**62 if is_compared else -1))
    st, writers = await lstat(slot, path), writers_of(node)
    if writers and edit.old and edit.old.text is not None and edit.new is None:
        edit = edit._replace(new=edit.old._replace(data=b""))  # The next append needs the file.
    if st and edit.sets_mode_only:
        await slot.emit(changes.SetMode(caller, path, st))
    elif st:
        if edit.new and not all(writer.flags & os.O_APPEND and edit.is_rewrite for writer in writers):
            reason = "Another program has the file open for writing, so nothing was changed"
            raise Refusal(errno.EBUSY, path, reason, "Try again when it has closed it")
        await slot.emit(changes.Remove(caller, path, node, st, edit.is_rewrite))
    if edit.new and not (edit.sets_mode_only or edit.is_rewrite):
        await slot.emit(changes.Create(caller, path, edit.new.st_mode))
    return edit, st


def writers_of(node: FileNode | None) -> list[OpenFile]:
    return [h for h in (node.handles if node else ()) if isinstance(h, OpenFile) and h.writable]


async def _ready_handles(root: SlotRoot, edits: Sequence[tuple[Edit, FileNode | None]]) -> set[str]:
    """Returns the paths that have to be rewritten in place, so that their appenders go on.

    Any other file is replaced, and its readers keep the old one. In place they would read parts of both, so
    they get a moment to finish. No new reader comes meanwhile, since `open` waits for the slot's lock.
    """
    in_place: list[FileNode] = []
    for edit, node in edits:
        if node and edit.is_rewrite and (writers_of(node) or root.slot.traits.remote):
            in_place.append(node)
        elif node and not edit.sets_mode_only:
            root.cache.keep_open(node)
    with trio.move_on_after(_READERS_TIMEOUT_SECONDS):
        while any(not handle.writable for node in in_place for handle in node.handles):
            await trio.sleep(0.002)
    return {node.path for node in in_place}


async def _tell_observers(root: SlotRoot, caller: Caller, edits: Sequence[tuple[Edit, Stat | None]]) -> None:
    slot, pace = root.slot, Pace()
    for edit, before in edits:
        path, _, new, _ = edit
        st, node = await lstat(slot, path), root.known(path)
        if node and node.parent and not (st and node.adopts(st)):
            node.unname()  # From now on, opening it makes the kernel look again.
        elif node and not node.is_folder:
            root.cache.distrust_pages(node)
        if before and not (edit.sets_mode_only or edit.is_rewrite):
            await slot.emit(changes.Removed(caller, path, node, before))
        if new and st:
            action = (
                Action.CHMOD if edit.sets_mode_only else Action.WRITE if edit.is_rewrite else Action.CREATE
            )
            await slot.emit(changes.Changed(caller, path, action, st, new.text, new.large))
        slot.touch(path)
        await pace()
    await slot.emit(changes.Applied())


async def _tell_kernel(root: SlotRoot, edits: Sequence[tuple[Edit, FileNode | None]]) -> None:
    """Without the slot's lock, since the kernel waits for requests that may be waiting for that."""
    for edit, node in edits:
        parent, _, name = edit.path.rpartition("/")
        if node is not None and node.present:
            await root.cache.invalidate_pages(node)
        if (folder := root.known(parent)) is not None:
            if node is None or not node.present:
                root.cache.invalidate_attributes(folder)
                await root.cache.invalidate_entry(folder, name)
            root.cache.announce(folder, name, _event_of(edit))


def _event_of(edit: Edit) -> Event:
    if edit.new is None:
        return Event.FOLDER_DELETED if edit.old and edit.old.kind is Kind.FOLDER else Event.DELETED
    if edit.old is not None:
        return Event.MODIFIED
    return Event.FOLDER_CREATED if edit.new.kind is Kind.FOLDER else Event.CREATED


async def refuse_read_only(slot: Slot, path: str) -> None:
    """For an edit that stands for writing into a file, which its mode may forbid."""
    if (st := await lstat(slot, path)) and not st.st_mode & stat.S_IWUSR and os.geteuid():
        raise failure(errno.EACCES)
