"""`remember`: the one implementation behind the file, the command and the tool."""

import contextlib
import errno
import os
import time

import msgspec
import trio

from fsmount.protocol import Remembered
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from fsmount.vfs.synthetic.intake import Intake
from fsmount.vfs.synthetic.once import Once
from policy.access.decision import Act
from policy.callers import Caller
from policy.edits import Append
from policy.errors import Refusal
from policy.names import MEMORY_FILE
from policy.notes import corrections, encoding
from policy.notes import remember as bullets
from policy.notes.bullets import bullets_in
from policy.notes.screening import screened
from policy.text import decode
from policy.units import KIB

_COMPARED_BYTES = 64 * KIB


async def remember(root: SlotRoot, caller: Caller, text: bytes, once: Once) -> Remembered:
    close = await _close_bullets(root, text)
    await _remember(root, caller, text, once)
    return msgspec.structs.replace(await memory_report(root), close=close)


async def _remember(root: SlotRoot, caller: Caller, text: bytes, once: Once) -> None:
    async def plan() -> tuple[Append, None]:
        path = await memory_file(root, caller)
        bullets.refuse_too_long(len(text))
        bullet = bullets.bullet(text, time.time())
        await refuse_other_encoding(root.slot, path)
        return Append(path, bullet), None

    try:
        await once.edit(root, caller, plan)
    except Refusal:
        raise
    except OSError as error:
        reason = f"The text was not remembered: {error.strerror}"
        raise Refusal(error.errno or errno.EIO, MEMORY_FILE, reason, "Mend that and write it again") from None


async def _close_bullets(root: SlotRoot, text: bytes) -> list[str]:
    """Those at the end of `memory.md` that are like `text`."""
    slot = root.slot
    try:
        path = await resolve(slot, MEMORY_FILE)
        offset = max((await slot.backend.stat(path)).st_size - _COMPARED_BYTES, 0)
        _, data = await slot.backend.peek(path, offset, _COMPARED_BYTES)
    except OSError:
        return []
    lines = corrections.lines_of(screened(data.partition(b"\n")[2] if offset else data, slot.spec.rules))
    close = await trio.to_thread.run_sync(corrections.close_to, decode(text), list(bullets_in(lines)))
    return [corrections.shown(bullet, str) for bullet in close]


async def memory_file(root: SlotRoot, caller: Caller) -> str:
    """Where `memory.md` leads, if the caller may add to that."""
    slot = root.slot
    if not slot.spec.is_memory:
        raise bullets.not_in_scratchpads()
    path = await resolve(slot, MEMORY_FILE, to_write=True)
    slot.check(caller, Act.CHANGE, path)
    return path


async def refuse_other_encoding(slot: Slot, path: str) -> None:
    try:
        st, start = await slot.backend.peek(path, 0, encoding.CHECKED_BYTES)
    except OSError:
        return  # It is new, or the write will say what is wrong.
    encoding.refuse_mixing(path, start, st.st_size)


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
        path = await memory_file(self._root, caller)
        with contextlib.suppress(FileNotFoundError):
            async with self.slot.lock:
                (await self.slot.backend.open(path, os.O_RDWR)).close()
        await refuse_other_encoding(self.slot, path)

    def check_start(self, text: bytes) -> None:
        bullets.refuse_too_long(len(text))
        if known := self._root.known(MEMORY_FILE):
            self._root.cache.invalidate_attributes(known)

    async def deliver(self, caller: Caller, text: bytes, once: Once) -> None:
        await _remember(self._root, caller, text, once)
