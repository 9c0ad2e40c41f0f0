"""Opening and creating a stored file, and changing its content or metadata."""

import contextlib
import errno
import mmap
import os
import stat
from collections.abc import Callable

from backends.anchor import failure
from backends.interface import Attached, File, Metadata, Stat
from fsmount.vfs.cache import Event
from fsmount.vfs.slots import changes
from fsmount.vfs.slots.entries import existing, folder_at
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile, SlotRoot, identity_of
from policy.access.decision import Act, permitted_mode
from policy.callers import Caller
from policy.edits import Append
from policy.errors import Refusal
from policy.versions import Action

_WRITES = os.O_ACCMODE | os.O_TRUNC


class FileHandle(OpenFile):
    """An open stored file. Public methods take the slot's lock if they need it; the others expect it."""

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
        node, written, end = self.node, 0, offset + len(data)
        # The kernel's idea of the end may be old, so an append ignores it. But the pages of a mapping come
        # back through a read-write handle too. They begin at a page, and lie inside the file.
        is_page = self.flags & os.O_RDWR and not offset % mmap.PAGESIZE and end <= node.kernel_size
        appends = self.direct or (self.flags & os.O_APPEND and not is_page)
        try:
            async with node.slot.lock:
                size = max(node.size, end)
                if is_page and not appends:  # For a mapping, the kernel takes a short write as a whole one.
                    written = await self._write_all(offset, data)
                else:
                    written = await self._write(None if appends else offset, data)
                node.kernel_size = max(node.kernel_size, offset + written)
                if node.size != size or (appends and size != end):
                    node.root.cache.distrust_pages(node, at_once=bool(self.flags & os.O_RDWR))
            return written
        finally:
            if written < len(data):
                # The kernel put these bytes in its cache before it asked, and would serve them to readers.
                node.root.cache.distrust_pages(node, at_once=True)

    async def _write(self, offset: int | None, data: bytes, attached: Attached = ()) -> int:
        """Without an `offset`, it appends."""
        node, slot = self.node, self.node.slot
        before = node.note(await self.file.stat()) if slot.traits.history else None
        await self._ask(changes.Write(self, offset, len(data), before))
        if offset is None:
            written = await self.file.append(data, self.caller.author, attached)
        else:
            written = await self.file.write(offset, data, self.caller.author)
        if offset is None and slot.commits_at_close:
            await self._after_remote_append()
        else:
            await self._modified(appended=offset is None)
        return written

    async def _write_all(self, offset: int, data: bytes) -> int:
        written = 0
        while written < len(data):
            written += await self._write(offset + written, data[written:])
        return written

    async def _modified(self, *, appended: bool) -> None:
        node = self.node
        st = node.note(await self.file.stat())
        node.root.cache.changed(node, st, kernel_agrees=True)
        node.slot.touch(node.path)
        await node.slot.emit(changes.Modified(node, st, self.caller.author, appended))

    async def _after_remote_append(self) -> None:
        node, file = self.node, self.file
        node.root.cache.distrust_pages(node, at_once=len(node.handles) > 1)  # Direct I/O passes the pages by.
        if not file.is_pending:
            st = await file.stat()
            node.identity = identity_of(st)  # Another machine may have been first to create it.
            if file.landed_on is not None:
                await node.slot.emit(changes.AppendedToUnseen(self, file.landed_on, st))
        await self._modified(appended=True)
        await self._if_committed()

    async def _if_committed(self) -> None:
        """Tell history of a commit at once, before another machine's change can pass for part of it."""
        if not self.file.is_pending:
            await self.node.slot.emit(changes.Committed(self))

    async def _truncate(self, size: int) -> None:
        await self._ask(changes.Truncate(self, await self.file.stat()))
        await self.file.truncate(size, self.caller.author)
        self.node.kernel_size = size
        await self._modified(appended=False)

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
            finally:
                await super().close()
                self.file.close()
                if self.node.unlinked_fd is not None:
                    self.node.root.note_unlinked(self.node)


async def open_file(caller: Caller, node: FileNode, flags: int) -> FileHandle:
    async with node.slot.lock if flags & _WRITES else node.slot.between_changes():
        return await _open(caller, node, flags)


async def _open(caller: Caller, node: FileNode, flags: int) -> FileHandle:
    slot, access, truncates = node.slot, flags & os.O_ACCMODE, flags & os.O_TRUNC
    slot.check(caller, Act.CHANGE if access or truncates else Act.READ, node.path)
    file, st = await node.open(os.O_RDWR if truncates and not access else access)
    handle, cache = FileHandle(node, caller, file, flags), node.root.cache
    try:
        if access != os.O_WRONLY and not truncates:
            await slot.emit(changes.Opened(handle, st))
        handle.keeps_cache = await cache.opened(node, file, st, flags, see_reads=handle.reports_read)
        if truncates:
            await handle._truncate(0)
        if handle.writable and permitted_mode(caller, st.st_mode) != stat.S_IMODE(st.st_mode):
            # A write drops setuid bits, but not if the daemon is root.
            await _change_metadata(caller, node, Metadata(mode=st.st_mode))
            cache.invalidate_attributes(node)
    except BaseException:
        cache.distrust_pages(node)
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
    slot, path, is_exclusive = folder.slot, folder.child_path(name), bool(flags & os.O_EXCL)
    slot.check(caller, Act.CREATE, path)
    await slot.emit(changes.Create(caller, path, stat.S_IFREG))
    try:
        file = await slot.backend.create(
            path, permitted_mode(caller, mode), caller.author, exclusive=is_exclusive
        )
    except FileExistsError:
        # The kernel had remembered a miss, and the file has since been put in the store.
        if is_exclusive:
            raise
        node, _ = await existing(folder, name)
        if node.type != stat.S_IFREG:
            raise failure(errno.ESTALE) from None
        return await _open(caller, node, flags), await node.stat()
    st = await file.stat()
    node = folder.place(name, st)
    folder.root.cache.created(node, st)
    handle = FileHandle(node, caller, file, flags | os.O_TRUNC)
    slot.touch(path)
    await slot.emit(changes.Created(handle, st))
    return handle, st


async def append(caller: Caller, root: SlotRoot, addition: Append, attached: Attached) -> None:
    """Append for the daemon itself, whole or not at all. Waits for the disk. No link is followed."""
    slot, (path, text, starts_line) = root.slot, addition
    parent, _, name = path.rpartition("/")
    async with slot.lock:
        folder, flags = await folder_at(root, parent), os.O_WRONLY | os.O_APPEND
        try:
            node, _ = await existing(folder, name)
            if node.type != stat.S_IFREG:
                raise failure(errno.EISDIR if node.is_folder else errno.EINVAL)
            handle, event = await _open(caller, node, flags), Event.MODIFIED
        except FileNotFoundError:
            handle, event = (await _create(caller, folder, name, 0o644, flags))[0], Event.CREATED
        node, size = handle.node, handle.node.size
        try:
            if starts_line and size and await handle.file.read(size - 1, 1) != b"\n":
                text = b"\n" + text
            if await handle._write(None, text, attached) < len(text):
                await handle.file.truncate(size, caller.author)
                raise failure(errno.ENOSPC)
            file = await handle.file.reopen(os.O_RDONLY)
        finally:
            # This write has not passed through the kernel's caches.
            root.cache.distrust_pages(node, at_once=len(node.handles) > 1)
            root.cache.invalidate_attributes(node)
            root.cache.announce(folder, name, event)
            await handle._close()
    with contextlib.closing(file):
        if not slot.commits_at_close:
            await file.sync()
    if event is Event.CREATED:
        await slot.backend.sync_folder(parent)
        if parent:  # The kernel may remember that it was missing. At a memory's top it never does.
            await root.cache.invalidate_entry(folder, name)


async def patch(caller: Caller, node: FileNode, edit: Callable[[bytes], bytes]) -> None:
    """Change bytes of an open file and shift none, so that its writers keep their positions."""
    async with node.slot.lock:
        handle = await _open(caller, node, os.O_RDWR)
        try:
            await handle._write_all(0, edit(await handle.file.read(0, node.size)))
            await handle.file.sync()
        finally:
            await handle._close()
    await node.root.cache.invalidate_pages(node)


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
        if chmod and node.present:
            await slot.emit(changes.SetMode(caller, node.path, before))
        await held.change(metadata, caller.author)
        st = node.note(await held.stat())
        cache.changed(node, st, kernel_agrees=cache.has_pages_of(node, before))
        await slot.emit(changes.Modified(node, st, before=before))
        slot.touch(node.path)
        if chmod and node.present:
            await slot.emit(changes.Changed(caller, node.path, Action.CHMOD, st))
        return st
    finally:
        if borrowed is None:
            held.close()
