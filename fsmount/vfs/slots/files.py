"""Opening and creating a stored file, and changing its content or metadata."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable

from backends.anchor import failure
from backends.interface import File, Metadata, Stat
from fsmount.vfs.cache import Event
from fsmount.vfs.slots import changes
from fsmount.vfs.slots.entries import existing, folder_at
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile, SlotRoot, identity_of
from policy.access.decision import Act, permitted_mode
from policy.callers import Caller
from policy.errors import Refusal

_WRITES = os.O_ACCMODE | os.O_TRUNC


class FileHandle(OpenFile):
    """Its public methods take the slot's lock where they need it. The others expect it to be held."""

    __slots__ = ("_path", "_spec", "direct", "keeps_cache", "writable")

    def __init__(self, node: FileNode, caller: Caller, file: File, flags: int) -> None:
        super().__init__(node, caller, file, flags)
        self._path, self._spec = node.path, node.slot.spec
        self.writable = bool(flags & _WRITES)
        self.keeps_cache = False
        # The page cache cuts a write at page ends, and another machine's append could land in between.
        self.direct = bool(flags & os.O_APPEND) and node.slot.commits_at_close

    def saved(self) -> tuple[object, ...]:
        return "file", self.flags, self.node.identity, self.reports_read

    async def read(self, offset: int, size: int) -> bytes:
        if self.reports_read:
            self.reports_read = False
            await self.node.slot.emit(changes.Read(self))
            self.on_change(self)
        return await self.file.read(offset, size)

    async def write(self, offset: int, data: bytes) -> int:
        written = 0
        try:
            async with self.node.slot.lock:
                written = await self._write(offset, data)
            return written
        finally:
            if written < len(data):
                # The kernel put these bytes in its cache before it asked, and would serve them to readers.
                self.node.root.cache.distrust_pages(self.node, at_once=True)

    async def _write(self, offset: int, data: bytes) -> int:
        node, flags = self.node, self.flags
        # The kernel's idea of the end may be old, so an append ignores it. But pages of a mapping
        # come back through any read-write handle, and those lie inside the file.
        appends = self.direct or bool(
            flags & os.O_APPEND and not (flags & os.O_RDWR and offset + len(data) <= node.size)
        )
        await self._ask(changes.Write(self, None if appends else offset, len(data)))
        old_size = node.size
        written = await (self.file.append(data) if appends else self.file.write(offset, data))
        if node.slot.commits_at_close:
            await self._after_buffered_write(appended=appends)
        st = node.note(await self.file.stat())
        node.root.cache.changed(node, st, kernel_agrees=st.st_size == max(old_size, offset + written))
        await node.slot.emit(changes.Modified(node, st, self.caller.author, appends))
        if appends and node.slot.commits_at_close:
            await self._if_committed()
        return written

    async def _after_buffered_write(self, *, appended: bool) -> None:
        node, file = self.node, self.file
        if not node.slot.hears_closes:
            await file.commit()
        if not appended:
            return
        node.root.cache.distrust_pages(node, at_once=len(node.handles) > 1)  # It has passed them by.
        if not file.is_pending:
            st = await file.stat()
            node.identity = identity_of(st)  # Another machine may have been first to create it.
            if file.landed_on is not None:
                await node.slot.emit(changes.AppendedToUnseen(self, file.landed_on, st))

    async def _if_committed(self) -> None:
        """History takes it now, before another machine's change can pass for part of it."""
        if not self.file.is_pending:
            await self.node.slot.emit(changes.Committed(self))

    async def _truncate(self, size: int) -> None:
        node = self.node
        await self._ask(changes.Truncate(self, await self.file.stat()))
        await self.file.truncate(size)
        st = node.note(await self.file.stat())
        node.root.cache.changed(node, st, kernel_agrees=True)
        await node.slot.emit(changes.Modified(node, st, self.caller.author))

    async def _ask(self, change: changes.Write | changes.Truncate) -> None:
        if self.refusal is not None:
            raise self.refusal
        node = self.node
        if node.path is not self._path or node.slot.spec is not self._spec:
            node.slot.check(self.caller, Act.CHANGE, node.path)
            self._path, self._spec = node.path, node.slot.spec
        try:
            await node.slot.emit(change)
        except Refusal as refusal:
            # vim ignores a failed ftruncate, and would write its old copy over the file all the same.
            if refusal.errno == errno.ESTALE and not self.flags & os.O_APPEND:
                self.refusal = refusal
            raise

    async def flush(self) -> None:
        if self.writable and self.file.has_written:
            async with self.node.slot.lock:
                await self.file.commit()
                await self._if_committed()

    async def sync(self) -> None:
        if not self.node.slot.commits_at_close:
            await self.file.sync()  # Without the lock: it may take long, and changes nothing.
        elif self.file.has_written or self.file.is_pending:
            async with self.node.slot.lock:
                await self.file.sync()
                await self._if_committed()

    async def close(self) -> None:
        if self.writable or not self.node.present:
            async with self.node.slot.lock:
                await self._close()
        else:
            await super().close()
            self.file.close()

    async def _close(self) -> None:
        slot = self.node.slot
        try:
            if self.writable and slot.commits_at_close:
                await self.file.release()
        finally:
            try:
                await slot.emit(changes.Committed(self))
                await slot.emit(changes.Closed(self))
            finally:
                await super().close()
                self.file.close()
                if self.node.unlinked_fd is not None:
                    self.node.root.linger(self.node)


async def open_file(caller: Caller, node: FileNode, flags: int) -> FileHandle:
    async with node.slot.lock if flags & _WRITES else node.slot.between_changes():
        return await _open(caller, node, flags)


async def _open(caller: Caller, node: FileNode, flags: int) -> FileHandle:
    slot, access, truncates = node.slot, flags & os.O_ACCMODE, flags & os.O_TRUNC
    slot.check(caller, Act.CHANGE if access or truncates else Act.READ, node.path)
    file, st = await node.open(os.O_RDWR if truncates and not access else access)
    handle = FileHandle(node, caller, file, flags)
    try:
        if access != os.O_WRONLY and not truncates:
            await slot.emit(changes.Opened(handle, st))
        handle.keeps_cache = await node.root.cache.opened(
            node, file, st, flags, see_reads=handle.reports_read
        )
        if truncates:
            await handle._truncate(0)
        if handle.writable and permitted_mode(caller, st.st_mode) != stat.S_IMODE(st.st_mode):
            # A write drops setuid bits, but not if the daemon is root.
            await _change_metadata(caller, node, Metadata(mode=st.st_mode))
            node.root.cache.invalidate_attributes(node)
    except BaseException:
        node.root.cache.distrust_pages(node)
        await handle._close()
        raise
    return handle


async def create_file(
    caller: Caller, folder: FileNode, name: str, mode: int, flags: int
) -> tuple[FileHandle, Stat]:
    async with folder.slot.lock:
        return await _create(caller, folder, name, mode, flags)


async def _create(
    caller: Caller, folder: FileNode, name: str, mode: int, flags: int
) -> tuple[FileHandle, Stat]:
    slot, path = folder.slot, folder.child_path(name)
    slot.check(caller, Act.CREATE, path)
    await slot.emit(changes.Create(caller, path, stat.S_IFREG))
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
        return await _open(caller, node, flags), await node.stat()
    st = await file.stat()
    node = folder.place(name, st)
    folder.root.cache.created(node, st)
    handle = FileHandle(node, caller, file, flags | os.O_TRUNC)
    await slot.emit(changes.Created(caller, node, st, handle))
    return handle, st


async def append(
    caller: Caller, root: SlotRoot, path: str, text_after: Callable[[int, bytes], bytes]
) -> None:
    """Append for the daemon itself, whole or not at all, making the file if need be. Waits for the disk.

    `text_after` is given the file's size, and its last byte or nothing. No link is followed.
    """
    slot = root.slot
    async with slot.lock:
        handle, is_new = await _open_to_append(caller, root, path)
        node, size = handle.node, handle.node.size
        try:
            text = text_after(size, await handle.file.read(size - 1, 1) if size else b"")
            if await handle._write(size, text) < len(text):
                await handle.file.truncate(size)
                raise failure(errno.ENOSPC)
            file = await handle.file.reopen(os.O_RDONLY)
        finally:
            # This write has not passed through the kernel's caches.
            root.cache.distrust_pages(node)
            root.cache.invalidate_attributes(node)
            _announce(node, Event.CREATED if is_new else Event.MODIFIED)
            await handle._close()
    with contextlib.closing(file):
        if not slot.commits_at_close:
            await file.sync()
    if is_new:
        await slot.backend.sync_folder(path.rpartition("/")[0])


def _announce(node: FileNode, event: Event) -> None:
    if node.parent is not None:
        node.root.cache.announce(node.parent, node.name, event)


async def _open_to_append(caller: Caller, root: SlotRoot, path: str) -> tuple[FileHandle, bool]:
    parent, _, name = path.rpartition("/")
    folder = await folder_at(root, parent)
    flags = os.O_WRONLY | os.O_APPEND
    try:
        node, _ = await existing(folder, name)
    except FileNotFoundError:
        return (await _create(caller, folder, name, 0o644, flags))[0], True
    if node.type != stat.S_IFREG:
        raise failure(errno.EISDIR if node.is_folder else errno.EINVAL)
    return await _open(caller, node, flags), False


async def rewrite(
    caller: Caller, root: SlotRoot, file: str | FileNode, edit: Callable[[FileNode, bytes], bytes]
) -> None:
    """Edit a file for the daemon itself: in place, and in one step among other writers.

    `file` is a path, or a node that has none. Not for a handler of that file.
    """
    async with root.slot.lock:
        if isinstance(file, str):
            parent, _, name = file.rpartition("/")
            file, _ = await existing(await folder_at(root, parent), name)
        if file.type != stat.S_IFREG:
            raise failure(errno.EISDIR if file.is_folder else errno.EINVAL)
        handle = await _open(caller, file, os.O_RDWR)
        try:
            old = await handle.file.read(0, file.size)
            if (new := edit(file, old)) != old:
                await _replace_content(handle, old, new)
                _announce(file, Event.MODIFIED)
        finally:
            await handle._close()
    await root.cache.invalidate_pages(file)


async def _replace_content(handle: FileHandle, old: bytes, new: bytes) -> None:
    is_whole = not new or await handle._write(0, new) == len(new)
    if not is_whole:  # The disk is full. The old text has its room already.
        await handle._write(0, old)
    await handle._truncate(len(new if is_whole else old))
    await handle.file.sync()
    if not is_whole:
        raise failure(errno.ENOSPC)


def refuse_busy(node: FileNode) -> None:
    """For an `edit` that shifts text."""
    if has_positioned_writer(node):
        reason = "Another program has the file open for writing, so nothing was changed"
        raise Refusal(errno.EBUSY, node.path, reason, "Try again when it has closed it")


def has_positioned_writer(node: FileNode) -> bool:
    """For an `edit`: whether someone else would go on writing at an offset that it shifts."""
    writers = (h for h in node.handles if isinstance(h, OpenFile) and h.writable)
    return sum(not writer.flags & os.O_APPEND for writer in writers) > 1


async def revalidate(node: FileNode) -> None:
    if not node.slot.lock.is_held and (held := node.held()):
        node.root.cache.revalidate(node, await held.stat())


async def set_attributes(
    caller: Caller, node: FileNode, handle: FileHandle | None, size: int | None, metadata: Metadata
) -> Stat:
    async with node.slot.lock:
        node.slot.check(caller, Act.CHANGE, node.path, node.type)
        if size is not None and handle is not None:
            await handle._truncate(size)
        elif size is not None:
            handle = await _open(caller, node, os.O_WRONLY)
            try:
                node.root.cache.distrust_pages(node)
                await handle._truncate(size)
            finally:
                await handle._close()
        if metadata != Metadata():
            return await _change_metadata(caller, node, metadata)
        return await node.stat()


async def _change_metadata(caller: Caller, node: FileNode, metadata: Metadata) -> Stat:
    slot, cache, borrowed = node.slot, node.root.cache, node.held()
    held, before = (borrowed, await borrowed.stat()) if borrowed else await node.hold()
    try:
        if metadata.mode is not None:
            metadata = metadata._replace(mode=permitted_mode(caller, node.type | stat.S_IMODE(metadata.mode)))
        chmod = metadata.mode not in (None, stat.S_IMODE(before.st_mode))
        if chmod or metadata.uid not in (None, before.st_uid) or metadata.gid not in (None, before.st_gid):
            slot.check(caller, Act.SET_ACCESS, node.path, node.type | (metadata.mode or 0))
        if chmod:
            await slot.emit(changes.SetMode(caller, node, before))
        await held.change(metadata)
        st = node.note(await held.stat())
        cache.changed(node, st, kernel_agrees=cache.has_pages_of(node, before))
        await slot.emit(changes.Modified(node, st))
        if chmod:
            await slot.emit(changes.ModeSet(caller, node, st))
        return st
    finally:
        if borrowed is None:
            held.close()
