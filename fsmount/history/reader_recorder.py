"""Noting which lines reach which run."""

import contextlib
from typing import NamedTuple

from backends.background import spawn
from fsmount.history import readers
from fsmount.history.database import History, HistoryError
from fsmount.host import clock
from fsmount.vfs.slots.slot import Observer, Slot
from policy.addresses import SlotPath
from policy.callers import Caller, Run


class Delivered(NamedTuple):
    """Lines of a note are in a context (`given`), or in the reply to a recall (`recalled`)."""

    reader: Caller
    how: str
    path: str
    text: bytes


class ReaderRecorder(Observer):
    def __init__(self, slot: Slot, history: History) -> None:
        self._top, self._history = SlotPath(slot.spec.address), history
        slot.on(Delivered, self._delivered)

    async def _delivered(self, lines: Delivered) -> None:
        if run := lines.reader.reads_for:
            spawn(self._record, run, lines)  # No context waits for history's other writers.

    async def _record(self, run: Run, lines: Delivered) -> None:
        place, now = self._top / lines.path, clock.now().latest
        with contextlib.suppress(HistoryError):
            await self._history.run(lambda db: readers.add(db, run, lines.how, now, place, lines.text))
