"""The day on which a run last used each note. It names no run, and of a note only a digest of its path."""

import contextlib
import hashlib
import os
import time

from backends.ciphers import Ciphers
from backends.store import Store
from fsmount.host import clock
from fsmount.vfs.slots.changes import Moved, Opened, Quoted, Recalled
from fsmount.vfs.slots.slot import Observer, Slot
from policy.addresses import SlotPath
from policy.units import DAY

USAGE_SINCE = "usage since"
_UNUSED_SECONDS = 90 * DAY


class UsageLog:
    def __init__(self, store: Store, ciphers: Ciphers) -> None:
        self._db, self._ciphers = store.db, ciphers
        self._since = float(self._db.fact(USAGE_SINCE) or 0)
        """Before this, runs may have used notes unrecorded."""

    def _key(self, place: SlotPath) -> str:
        return (
            self._ciphers[place.slot].blind_digest(hashlib.sha256(os.fsencode(str(place))).digest())[:8].hex()
        )

    def _last_use(self, place: SlotPath) -> float:
        """The end of that day, or 0."""
        ((day,),) = self._db.query("SELECT total(day) FROM usage WHERE note = ?", self._key(place))
        return float(day * DAY)

    def is_unused(self, place: SlotPath, changed: float) -> bool:
        """Whether it is long since the note was last used, and since it was `changed`."""
        cutoff = time.time() - _UNUSED_SECONDS
        return max(changed, self._since) < cutoff and self._last_use(place) < cutoff

    def use(self, place: SlotPath) -> None:
        self._note(place, clock.now().latest)

    def move(self, old: SlotPath, new: SlotPath) -> None:
        if used := self._last_use(old):
            self._note(new, used)

    def _note(self, place: SlotPath, used: float) -> None:
        with contextlib.suppress(OSError):  # A full disk must not keep a note from being read.
            if used > self._last_use(place):
                self._db.query("REPLACE INTO usage VALUES (?, ?)", self._key(place), -(-used // DAY))

    def prune(self, now: float) -> None:
        self._db.query("DELETE FROM usage WHERE day < ?", (now - _UNUSED_SECONDS) / DAY)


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
