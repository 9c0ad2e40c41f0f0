"""Changing several files of a memory, all or none, while others go on appending to them."""

import contextlib
import errno
import os
import stat
from collections.abc import Sequence

from backends.anchor import failure
from fsmount.vfs.cache import Event, stamp_of
from fsmount.vfs.slots import entries, files
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from policy.callers import Caller
from policy.history.merging import with_what_was_added
from policy.learning.proposals import Edit


async def apply_edits(caller: Caller, root: SlotRoot, edits: Sequence[Edit]) -> bool:
    """False if a file is not as its edit expects. Then, and on an error, what was done is taken back."""
    done: list[Edit] = []
    try:
        # A file that is moved, or whose deletion is taken back, keeps its mode.
        modes = {e.old: (await root.slot.backend.stat(e.path)).st_mode for e in edits if e.new is None}
        # A file is deleted last, so that it seldom has to be made anew.
        for edit in sorted(edits, key=lambda edit: edit.new is None):
            await _apply(caller, root, edit, modes.get(edit.new, 0o644))
            done.append(edit)
    except OSError as error:
        for path, old, new in reversed(done):
            with contextlib.suppress(OSError):
                await _apply(caller, root, Edit(path, new, old), modes.get(old, 0o644))
        if error.errno not in (errno.ESTALE, errno.EEXIST, errno.ENOENT):
            raise
        return False
    return True


async def _apply(caller: Caller, root: SlotRoot, edit: Edit, mode: int) -> None:
    path, old, new = edit

    def rewritten(node: FileNode, now: bytes) -> bytes:
        files.refuse_busy(node)
        if not now.startswith(old or b""):
            raise failure(errno.ESTALE)
        return with_what_was_added(new or b"", old or b"", now)

    if old is not None and new is not None:
        await files.rewrite(caller, root, path, rewritten)
        return
    *folders, name = path.split("/")
    folder = await _folder(caller, root, folders)
    if old is None:
        await _create(caller, folder, name, new or b"", stat.S_IMODE(mode))
    else:
        st, now = await root.slot.backend.peek(path, 0, len(old) + 1)
        if now != old:
            raise failure(errno.ESTALE)
        await entries.remove(caller, folder, name, is_folder=False, stamp=stamp_of(st))
    await root.cache.invalidate_entry(folder, name)
    root.cache.announce(folder, name, Event.CREATED if old is None else Event.DELETED)
    folder.prune()


async def _folder(caller: Caller, root: SlotRoot, names: Sequence[str]) -> FileNode:
    """Made if need be. No link is followed."""
    folder: FileNode = root
    for name in names:
        try:
            folder, _ = await entries.existing(folder, name)
        except FileNotFoundError:
            made, _ = await entries.make(
                caller, folder, name, stat.S_IFDIR, lambda backend, path: backend.mkdir(path, 0o755)
            )
            await root.cache.invalidate_entry(folder, name)
            root.cache.announce(folder, name, Event.FOLDER_CREATED)
            folder = made
    return folder


async def _create(caller: Caller, folder: FileNode, name: str, text: bytes, mode: int) -> None:
    handle, _ = await files.create_file(caller, folder, name, mode, os.O_WRONLY | os.O_EXCL)
    try:
        if text and await handle.write(0, text) < len(text):
            raise failure(errno.ENOSPC)
        await handle.sync()
    except OSError:
        with contextlib.suppress(OSError):
            await entries.remove(caller, folder, name, is_folder=False)
        raise
    finally:
        await handle.close()
