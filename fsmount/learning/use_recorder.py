"""Noting which notes runs use."""

from fsmount.learning.usage import UsageLog
from fsmount.vfs.slots.changes import Moved, Opened, Quoted, Recalled
from fsmount.vfs.slots.slot import Observer, Slot
from policy.addresses import SlotPath


class UseRecorder(Observer):
    def __init__(self, slot: Slot, log: UsageLog) -> None:
        self._top, self._log = SlotPath(slot.spec.address), log
        slot.on(Opened, self._opened)
        slot.on(Quoted, self._quoted)
        slot.on(Recalled, self._quoted)
        slot.on(Moved, self._moved)

    async def _opened(self, change: Opened) -> None:
        if change.handle.caller.reads_for:
            self._log.use(self._top / change.handle.node.path)

    async def _quoted(self, change: Quoted | Recalled) -> None:
        if change.reader.reads_for:
            self._log.use(self._top / change.path)

    async def _moved(self, change: Moved) -> None:
        for old, new, _ in (step for move in change.moves for step in move.each()):
            self._log.move(self._top / old, self._top / new)
