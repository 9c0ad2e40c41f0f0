"""`remember` and `forget`: the one implementation behind the file, the commands and the tools."""

import contextlib
import errno
import os
import random
import time
import zlib

import trio

from fsmount.protocol import Remembered
from fsmount.vfs.slots import files
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from fsmount.vfs.slots.symlinks import resolve
from fsmount.vfs.synthetic.intake import Intake
from fsmount.vfs.synthetic.once import Once
from policy.access.decision import Act
from policy.callers import Caller
from policy.errors import Refusal
from policy.names import MEMORY_FILE
from policy.notes import corrections, encoding
from policy.notes import remember as bullets
from policy.notes.bullets import bullets_in
from policy.notes.screening import screened
from policy.notes.secrets import mask_for
from policy.text import decode
from policy.units import KIB

_ATTEMPTS = 20
_COMPARED_BYTES, _APPENDED_SINCE = 64 * KIB, 4096 * KIB


async def remember(root: SlotRoot, caller: Caller, text: bytes, once: Once) -> None:
    path = await _memory_file(root, caller)
    bullets.refuse_too_long(len(text))
    bullet = bullets.bullet(text, time.time())
    await _refuse_other_encoding(root, path)

    def after(size: int, last: bytes) -> bytes:
        once.begin((size, bullet))
        return bullet if last in (b"", b"\n") else b"\n" + bullet

    try:
        if once.note is not None:
            with contextlib.suppress(FileNotFoundError):
                if once.note[1] in (await root.slot.backend.peek(path, once.note[0], _APPENDED_SINCE))[1]:
                    return
        await files.append(caller, root, path, after)
    except Refusal:
        raise
    except OSError as error:
        reason = f"The text was not remembered: {error.strerror}"
        raise Refusal(error.errno or errno.EIO, MEMORY_FILE, reason, "Mend that and write it again") from None


async def correct(root: SlotRoot, caller: Caller, words: str, text: bytes | None, once: Once) -> str:
    """Take out the bullet that holds `words`, and add `text` if there is one. Returns what was taken out."""
    path, mask = await _memory_file(root, caller), mask_for(root.slot.spec.rules.scan_secrets)
    bullets.refuse_too_long(len(text or b""))
    added, removed = b"" if text is None else bullets.bullet(text, time.time()), []
    begun = once.note

    def edit(node: FileNode, old: bytes) -> bytes:
        if begun is not None and zlib.crc32(old[: begun[0]]) != begun[1]:
            removed.append(str(begun[2]))
            return old
        files.refuse_busy(node)
        if added or encoding.is_binary(old):
            encoding.refuse_mixing(path, old, len(old))
        rest, bullet = corrections.without_bullet(old, words, mask)
        removed.append(corrections.shown(bullet, mask))
        once.begin((len(old), zlib.crc32(old), removed[-1]))
        return rest + (b"\n" if added and rest[-1:] not in (b"", b"\n") else b"") + added

    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            bullets.refuse_too_large_to_edit((await root.slot.backend.stat(path)).st_size)
            # It edits the text as it is now. So it is no stale write, nor does the run get to read the file.
            await files.rewrite(caller._replace(run=None), root, path, edit)
            break
        except FileNotFoundError:
            corrections.without_bullet(b"", words, mask)
        except OSError as error:
            if error.errno != errno.ESTALE or not attempts_left:  # Or another machine has come between.
                raise
            await trio.sleep(random.random() / 10)
    return removed[-1]


async def close_bullets(root: SlotRoot, text: bytes) -> list[str]:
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


async def _memory_file(root: SlotRoot, caller: Caller) -> str:
    """Where `memory.md` leads, if the caller may add to that."""
    slot = root.slot
    if not slot.spec.is_memory:
        raise bullets.not_in_scratchpads()
    path = await resolve(slot, MEMORY_FILE, to_write=True)
    slot.check(caller, Act.CHANGE, path)
    return path


async def _refuse_other_encoding(root: SlotRoot, path: str) -> None:
    try:
        st, start = await root.slot.backend.peek(path, 0, encoding.CHECKED_BYTES)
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
        path = await _memory_file(self._root, caller)
        with contextlib.suppress(FileNotFoundError):
            async with self.slot.lock:
                (await self.slot.backend.open(path, os.O_RDWR)).close()
        await _refuse_other_encoding(self._root, path)

    def check_start(self, text: bytes) -> None:
        bullets.refuse_too_long(len(text))
        if known := self._root.known(MEMORY_FILE):
            self._root.cache.invalidate_attributes(known)

    async def deliver(self, caller: Caller, text: bytes, once: Once) -> None:
        await remember(self._root, caller, text, once)
