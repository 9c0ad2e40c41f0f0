"""Control files that take what is written between an open and a close as one text."""

import os
import stat

from fsmount.vfs.nodes import Handle
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import Text
from policy.callers import Caller


class Intake(Text):
    """A shell ignores errors from `close`, so all that can be checked earlier is."""

    mode = stat.S_IFREG | 0o644
    slot: Slot

    def __init__(self, slot: Slot) -> None:
        super().__init__(self.report, slot)

    async def report(self, caller: Caller | None) -> bytes:
        raise NotImplementedError

    async def check_open(self, caller: Caller) -> None:
        raise NotImplementedError

    def check_start(self, text: bytes) -> None:
        """After each write, with all that has been written."""
        raise NotImplementedError

    async def deliver(self, caller: Caller, text: bytes) -> None:
        raise NotImplementedError

    async def open(self, caller: Caller, flags: int) -> Handle:
        if not flags & os.O_ACCMODE:
            return await super().open(caller, os.O_RDONLY)
        await self.check_open(caller)
        return _Collecting(self, caller)


class _Collecting(Handle):
    """Delivers at `fsync`, which reports errors, or else at release.

    Not at `flush`: that comes whenever any duplicate is closed, and would split one text into several.
    Only a slot that promises to commit at close pays that price.
    """

    node: Intake
    writable = True

    def __init__(self, node: Intake, caller: Caller) -> None:
        super().__init__(node, caller)
        self._text: bytes | None = b""
        """None once all that was written has been dealt with."""
        self._refusal: OSError | None = None

    async def read(self, offset: int, size: int) -> bytes:
        return (await self.node.report(self.caller))[offset : offset + size]

    async def write(self, offset: int, data: bytes) -> int:
        if self._refusal is not None:
            raise self._refusal  # The rest of a refused text must not pass for a text of its own.
        text, self._text = (self._text or b"") + data, None
        try:
            self.node.check_start(text)
        except OSError as refusal:
            self._refusal = refusal
            raise
        self._text = text
        return len(data)

    async def flush(self) -> None:
        if self._text and self.node.slot.commits_at_close:
            await self.sync()

    async def sync(self) -> None:
        text, self._text = self._text, None
        if text is not None:
            await self.node.deliver(self.caller, text)

    async def close(self) -> None:
        try:
            await self.sync()
        finally:
            await super().close()
