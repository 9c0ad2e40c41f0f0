"""`.slot/remember`: the one implementation behind the file, the command and the tool."""

import contextlib
import errno
import os
import stat
import time

from fsmount.vfs import kernel
from fsmount.vfs.generated.base import Text
from fsmount.vfs.nodes import Handle, failure
from fsmount.vfs.slots import entries, files
from fsmount.vfs.slots.files import FileHandle
from fsmount.vfs.slots.memory import MemorySlot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.stored import Stored
from fsmount.vfs.slots.symlinks import resolve
from policy import remember
from policy.access import Act
from policy.callers import Caller
from policy.errors import Refusal
from policy.names import MEMORY_FILE
from policy.oversize import Oversize


async def memory_size(slot: Slot) -> tuple[int, Oversize | None]:
    """Of `memory.md`, with its warning."""
    async with slot.lock:
        try:
            size = (await slot.backend.stat(await resolve(slot, MEMORY_FILE))).st_size
        except OSError:
            size = 0
    spec = slot.spec
    over = spec.is_memory and spec.rules.is_oversize(MEMORY_FILE, size)
    return size, Oversize(spec.address, MEMORY_FILE, size, spec.rules.warn_at) if over else None


class RememberFile(Text):
    mode = stat.S_IFREG | 0o644
    slot: Slot

    def __init__(self, slot: Slot) -> None:
        super().__init__(self.report, slot)

    async def report(self, caller: Caller | None) -> bytes:
        return remember.size_report(self.slot.spec.address, *await memory_size(self.slot)).encode()

    async def open(self, caller: Caller, flags: int) -> Handle:
        if not flags & os.O_ACCMODE:
            return await super().open(caller, os.O_RDONLY)
        if not isinstance(self.slot, MemorySlot):
            raise remember.not_in_scratchpads()
        # A shell ignores errors from close, so all that can be checked is checked now.
        path = await resolve(self.slot, MEMORY_FILE)
        self.slot.check(caller, Act.CHANGE, path)
        with contextlib.suppress(FileNotFoundError):
            (await self.slot.backend.open(path, os.O_RDWR)).close()
        return _Remembering(self, caller)


class _Remembering(Handle):
    """Adds its text at `fsync`, which reports errors, or else at release.

    Not at `flush`: that comes whenever any duplicate is closed, and would split one text into several.
    """

    node: RememberFile
    writable = True

    def __init__(self, node: RememberFile, caller: Caller) -> None:
        super().__init__(node, caller)
        self._text: bytearray | None = bytearray()
        """None once all that was written has been dealt with."""
        self._size = 0

    async def read(self, offset: int, size: int) -> bytes:
        return (await self.node.report(self.caller))[offset : offset + size]

    async def write(self, offset: int, data: bytes) -> int:
        self._size += len(data)
        text, self._text = self._text or bytearray(), None
        remember.refuse_too_long(self._size)
        text += data
        self._text = text
        if known := self.node.slot.known(MEMORY_FILE):
            kernel.forget_attributes(known)
        return len(data)

    async def sync(self) -> None:
        text, self._text = self._text, None
        if text is not None:
            self._size = 0
            await _append(self.node.slot, self.caller, remember.bullet(bytes(text), time.time()))

    async def close(self) -> None:
        try:
            await self.sync()
        finally:
            await super().close()


async def _append(slot: Slot, caller: Caller, bullet: bytes) -> None:
    try:
        async with slot.lock:
            handle, created = await _open_memory(slot, caller)
            try:
                await _append_whole(handle, bullet)
                file = await handle.file.reopen(os.O_RDONLY)
            finally:
                # This write has not passed through the kernel's caches.
                handle.node.cached = None
                kernel.forget_attributes(handle.node)
                await handle.close_locked()
        with contextlib.closing(file):
            await file.sync()
        if created:
            await slot.backend.sync_folder(handle.node.path.rpartition("/")[0])
    except Refusal:
        raise
    except OSError as error:
        reason = f"The text was not remembered: {error.strerror}"
        raise Refusal(error.errno or errno.EIO, MEMORY_FILE, reason, "Mend that and write it again") from None


async def _open_memory(slot: Slot, caller: Caller) -> tuple[FileHandle, bool]:
    *folders, name = (await resolve(slot, MEMORY_FILE)).split("/")
    folder: Stored = slot.root
    for step in folders:
        folder, _ = await entries.existing(folder, step)
    flags = os.O_WRONLY | os.O_APPEND
    try:
        node, _ = await entries.existing(folder, name)
    except FileNotFoundError:
        return (await entries.create_locked(caller, folder, name, 0o644, flags))[0], True
    if node.type != stat.S_IFREG:
        raise failure(errno.EISDIR if node.is_folder else errno.EINVAL)
    return await files.open_locked(caller, node, flags), False


async def _append_whole(handle: FileHandle, bullet: bytes) -> None:
    size = handle.node.size
    if size and await handle.read(size - 1, 1) != b"\n":
        bullet = b"\n" + bullet
    if await handle.write_locked(size, bullet) < len(bullet):
        await handle.file.truncate(size)
        raise failure(errno.ENOSPC)
