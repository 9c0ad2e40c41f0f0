"""`.slot/remember`: the one implementation behind the file, the command and the tool."""

import contextlib
import errno
import os
import stat
import time

from backends.interface import failure
from fsmount.vfs import kernel
from fsmount.vfs.generated.intake import Intake
from fsmount.vfs.slots import entries, files
from fsmount.vfs.slots.files import FileHandle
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
    async with slot.between_changes():
        try:
            size = (await slot.backend.stat(await resolve(slot, MEMORY_FILE))).st_size
        except OSError:
            size = 0
    spec = slot.spec
    over = spec.is_memory and spec.rules.is_oversize(MEMORY_FILE, size)
    return size, Oversize(spec.address, MEMORY_FILE, size, spec.rules.warn_at) if over else None


class RememberFile(Intake):
    async def report(self, caller: Caller | None) -> bytes:
        return remember.size_report(self.slot.spec.address, *await memory_size(self.slot)).encode()

    async def check_open(self, caller: Caller) -> None:
        if not self.slot.spec.is_memory:
            raise remember.not_in_scratchpads()
        path = await resolve(self.slot, MEMORY_FILE)
        self.slot.check(caller, Act.CHANGE, path)
        with contextlib.suppress(FileNotFoundError):
            async with self.slot.lock:
                (await self.slot.backend.open(path, os.O_RDWR)).close()

    def check_start(self, text: bytes) -> None:
        remember.refuse_too_long(len(text))
        if known := self.slot.known(MEMORY_FILE):
            kernel.forget_attributes(known)

    async def deliver(self, caller: Caller, text: bytes) -> None:
        await _append(self.slot, caller, remember.bullet(text, time.time()))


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
            if not slot.commits_at_close:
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
