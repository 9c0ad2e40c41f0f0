"""Control files that take what is written between an open and a close as one text."""

import os
import stat
from collections.abc import Sequence
from typing import Any

from backends.anchor import failure
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.nodes import Handle
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import Text
from policy.callers import Caller


class Intake(Text):
    """A shell ignores errors from `close`, so a subclass checks all that it can at open and at each write."""

    mode = stat.S_IFREG | 0o644
    slot: Slot

    def __init__(self, slot: Slot) -> None:
        super().__init__(self.report, slot)

    async def report(self, caller: Caller | None) -> bytes:
        raise NotImplementedError

    async def check_open(self, caller: Caller) -> None:
        raise NotImplementedError

    def check_start(self, text: bytes) -> None:
        """Called after each write, with all that has been written so far."""
        raise NotImplementedError

    async def deliver(self, caller: Caller, text: bytes, receipt: Receipt) -> None:
        raise NotImplementedError

    def resume(self, caller: Caller, saved: Sequence[Any]) -> Handle:
        if saved[0] == "intake":
            return _Collecting(self, caller, *saved[1:])
        return super().resume(caller, saved)

    async def open(self, caller: Caller, flags: int) -> Handle:
        if not flags & os.O_ACCMODE:
            return await super().open(caller, os.O_RDONLY)
        await self.check_open(caller)
        return _Collecting(self, caller)


class _Collecting(Handle):
    """Delivers at `fsync`, which reports errors, or else at release.

    Not at `flush`: that comes whenever any duplicate is closed, and would split one text into several.
    The exception is a slot that promises to commit at close.
    """

    node: Intake
    writable = True

    def __init__(
        self,
        node: Intake,
        caller: Caller,
        text: bytes | None = b"",
        last_write: tuple[int, int] | None = None,
        refused: int | None = None,
        note: object = None,
    ) -> None:
        super().__init__(node, caller)
        self._text = text
        """None once all that was written has been dealt with."""
        self._last_write, self._is_delivering = last_write, False
        self._refusal = failure(refused) if refused else None
        self._receipt = Receipt(lambda: self.on_change(self), note)

    def saved(self) -> tuple[object, ...]:
        return (
            "intake",
            self._text,
            self._last_write,
            self._refusal and self._refusal.errno,
            self._receipt.note,
        )

    async def finish_write(self, offset: int, data: bytes) -> bool:
        return self._last_write == (offset, len(data)) and (self._text or b"").endswith(data)

    async def read(self, offset: int, size: int) -> bytes:
        return (await self.node.report(self.caller))[offset : offset + size]

    async def write(self, offset: int, data: bytes) -> int:
        if self._refusal is not None:
            raise self._refusal  # The rest of a refused text must not pass for a text of its own.
        try:
            self._text, self._last_write = (self._text or b"") + data, (offset, len(data))
            self.node.check_start(self._text)
            self.on_change(self)
        except OSError as refusal:
            self._text, self._refusal = None, refusal
            self.on_change(self)
            raise
        return len(data)

    async def flush(self) -> None:
        if self._text and self.node.slot.commits_at_close:
            await self.sync()

    async def sync(self) -> None:
        if self._text is None or self._is_delivering:
            return
        text, self._is_delivering = self._text, True  # The text stays in the journal meanwhile.
        try:
            await self.node.deliver(self.caller, text, self._receipt)
        finally:
            self._is_delivering, self._receipt.note = False, None
            self._text = (self._text or b"")[len(text) :] or None
            self.on_change(self)

    async def close(self) -> None:
        try:
            await self.sync()
        finally:
            await super().close()
