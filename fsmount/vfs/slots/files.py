"""Opening a stored file, and changing its content or metadata."""

import errno
import os
import stat

from backends.interface import File, Metadata, Stat
from fsmount.vfs import kernel
from fsmount.vfs.slots.stored import OpenFile, Stored, stamp_of
from policy.access import Act, permitted_mode
from policy.callers import Caller
from policy.errors import Refusal

_SMALL_FILE = 32 * 1024
_NO_READ_AHEAD = os.O_ACCMODE | os.O_TRUNC | os.O_DIRECT


class FileHandle(OpenFile):
    __slots__ = ("_flags", "_path", "_spec", "direct", "keeps_cache", "writable")

    def __init__(self, node: Stored, caller: Caller, file: File, flags: int) -> None:
        super().__init__(node, caller, file)
        self._flags = flags
        self._path, self._spec = node.path, node.slot.spec
        self.writable = bool(flags & (os.O_ACCMODE | os.O_TRUNC))
        self.keeps_cache = False
        # The page cache cuts a write at page ends, and another machine's append could land in between.
        self.direct = bool(flags & os.O_APPEND) and node.slot.commits_at_close

    async def read(self, offset: int, size: int) -> bytes:
        return await self.file.read(offset, size)

    async def write(self, offset: int, data: bytes) -> int:
        written = 0
        try:
            async with self.node.slot.lock:
                written = await self.write_locked(offset, data)
            return written
        finally:
            if written < len(data):
                # The kernel put these bytes in its cache before it asked, and would serve them to readers.
                self.node.cached = None
                kernel.forget_pages_soon(self.node)

    async def write_locked(self, offset: int, data: bytes) -> int:
        node, flags = self.node, self._flags
        self._check_again()
        # The kernel's idea of the end may be old, so an append ignores it. But pages of a mapping
        # come back through any read-write handle, and those lie inside the file.
        appends = self.direct or (
            flags & os.O_APPEND and not (flags & os.O_RDWR and offset + len(data) <= node.size)
        )
        await node.slot.before_write(self, None if appends else offset, len(data))
        old_size = node.size
        written = await (self.file.append(data) if appends else self.file.write(offset, data))
        await node.slot.after_write(self, appended=bool(appends))
        found = await self.file.stat()
        _changed(node, found, found.st_size == max(old_size, offset + written))
        return written

    async def truncate(self, size: int) -> Stat:
        """The caller holds the slot's lock."""
        self._check_again()
        try:
            await self.node.slot.before_truncate(self)
        except Refusal as refusal:
            # vim ignores a failed ftruncate, and would write its old copy over the file all the same.
            if refusal.errno == errno.ESTALE and not self._flags & os.O_APPEND:
                self.refusal = refusal
            raise
        await self.file.truncate(size)
        found = await self.file.stat()
        _changed(self.node, found, True)
        return found

    def _check_again(self) -> None:
        if self.refusal is not None:
            raise self.refusal
        node = self.node
        if node.path is not self._path or node.slot.spec is not self._spec:
            node.slot.check(self.caller, Act.CHANGE, node.path)
            self._path, self._spec = node.path, node.slot.spec

    async def flush(self) -> None:
        if self.writable:
            await self.node.slot.flush(self)

    async def sync(self) -> None:
        await self.node.slot.sync(self)

    async def close(self) -> None:
        node = self.node
        if self.writable or not node.present:
            async with node.slot.lock:
                await self.close_locked()
        else:
            await super().close()
            self.file.close()

    async def close_locked(self) -> None:
        try:
            await self.node.slot.closing(self)
        finally:
            await super().close()
            self.file.close()


def _changed(node: Stored, found: Stat, kernel_agrees: bool) -> None:
    node.note(found)
    node.told = node.cached = stamp_of(found) if kernel_agrees and node.cached is not None else None
    node.slot.changed(node, found)


async def open_file(caller: Caller, node: Stored, flags: int) -> FileHandle:
    async with node.slot.lock if flags & (os.O_ACCMODE | os.O_TRUNC) else node.slot.between_changes():
        return await open_locked(caller, node, flags)


async def open_locked(caller: Caller, node: Stored, flags: int) -> FileHandle:
    slot, access = node.slot, flags & os.O_ACCMODE
    truncates = flags & os.O_TRUNC
    slot.check(caller, Act.CHANGE if access or truncates else Act.READ, node.path)
    file, found = await node.open(os.O_RDWR if truncates and not access else access)
    handle = FileHandle(node, caller, file, flags)

    # This is how a change made directly in the store shows at the next open.
    stamp = stamp_of(found)
    handle.keeps_cache = stamp == node.cached
    if stamp != node.told:
        kernel.forget_attributes(node)
    elif not flags & _NO_READ_AHEAD and 0 < found.st_size <= _SMALL_FILE and node.filled != stamp:
        handle.keeps_cache |= await _hand_over(handle, stamp)
    node.told = node.cached = stamp

    if truncates:
        try:
            await handle.truncate(0)
        except BaseException:
            node.cached = None
            await handle.close_locked()
            raise
    elif access != os.O_WRONLY:
        slot.opened_to_read(handle, found)
    return handle


async def _hand_over(handle: FileHandle, stamp: int) -> bool:
    """Give the kernel a small file as it is opened, which spares a read and the next `stat` a request."""
    node = handle.node
    if len(node.handles) > 1:
        return False
    content = await handle.file.read(0, node.size)
    node.filled = stamp
    return len(content) == node.size and kernel.fill_pages(node, content)


async def refresh(node: Stored) -> None:
    if not node.slot.lock.is_held and (held := node.held()):
        stamp = stamp_of(await held.stat())
        if stamp != node.cached:
            node.cached = stamp
            kernel.forget_pages_soon(node)


async def set_attributes(
    caller: Caller, node: Stored, handle: FileHandle | None, size: int | None, metadata: Metadata
) -> Stat:
    async with node.slot.lock:
        node.slot.check(caller, Act.CHANGE, node.path, node.type)
        if size is not None and handle is not None:
            await handle.truncate(size)
        elif size is not None:
            handle = await open_locked(caller, node, os.O_WRONLY)
            try:
                node.cached = None
                await handle.truncate(size)
            finally:
                await handle.close_locked()
        if metadata != Metadata():
            return await _change_metadata(caller, node, metadata)
        return await node.stat()


async def _change_metadata(caller: Caller, node: Stored, metadata: Metadata) -> Stat:
    borrowed = node.held()
    held, before = (borrowed, await borrowed.stat()) if borrowed else await node.hold()
    try:
        if metadata.mode is not None:
            metadata = metadata._replace(mode=permitted_mode(caller, node.type | stat.S_IMODE(metadata.mode)))
        chmod = metadata.mode not in (None, stat.S_IMODE(before.st_mode))
        if chmod:
            await node.slot.before_chmod(caller, node, before)
        await held.change(metadata)
        found = await held.stat()
        _changed(node, found, stamp_of(before) == node.cached)
        if chmod:
            await node.slot.mode_changed(caller, node, found)
        return found
    finally:
        if borrowed is None:
            held.close()
