"""`remember`: the one implementation behind the file, the command and the tool."""

import contextlib
import errno
import os
import time

from fsmount.protocol import Remembered
from fsmount.vfs.slots import files
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.symlinks import resolve
from fsmount.vfs.synthetic.intake import Intake
from policy.access.decision import Act
from policy.callers import Caller
from policy.errors import Refusal
from policy.names import MEMORY_FILE
from policy.notes import remember as bullets


async def remember(root: SlotRoot, caller: Caller, text: bytes) -> None:
    path = await _memory_file(root, caller)
    bullets.refuse_too_long(len(text))
    bullet = bullets.bullet(text, time.time())
    try:
        await files.append(
            caller, root, path, lambda last: bullet if last in (b"", b"\n") else b"\n" + bullet
        )
    except Refusal:
        raise
    except OSError as error:
        reason = f"The text was not remembered: {error.strerror}"
        raise Refusal(error.errno or errno.EIO, MEMORY_FILE, reason, "Mend that and write it again") from None


async def _memory_file(root: SlotRoot, caller: Caller) -> str:
    """Where `memory.md` leads, if the caller may add to that."""
    slot = root.slot
    if not slot.spec.is_memory:
        raise bullets.not_in_scratchpads()
    path = await resolve(slot, MEMORY_FILE, to_write=True)
    slot.check(caller, Act.CHANGE, path)
    return path


async def memory_report(root: SlotRoot) -> Remembered:
    slot = root.slot
    async with slot.between_changes():
        try:
            size = (await slot.backend.stat(await resolve(slot, MEMORY_FILE))).st_size
        except OSError:
            size = 0
    warnings = [warning for warning in await slot.warnings() if warning.path == MEMORY_FILE]
    return Remembered(slot.spec.address, size, warnings)


class RememberFile(Intake):
    def __init__(self, root: SlotRoot) -> None:
        super().__init__(root.slot)
        self._root = root

    async def report(self, caller: Caller | None) -> bytes:
        report = await memory_report(self._root)
        return bullets.size_report(report.slot, report.file_bytes, report.warnings).encode()

    async def check_open(self, caller: Caller) -> None:
        path = await _memory_file(self._root, caller)
        with contextlib.suppress(FileNotFoundError):
            async with self.slot.lock:
                (await self.slot.backend.open(path, os.O_RDWR)).close()

    def check_start(self, text: bytes) -> None:
        bullets.refuse_too_long(len(text))
        if known := self._root.known(MEMORY_FILE):
            self._root.cache.invalidate_attributes(known)

    async def deliver(self, caller: Caller, text: bytes) -> None:
        await remember(self._root, caller, text)
