"""The day on which a run last used each note. It names no run, and of a note only a digest of its path."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable

from backends.ciphers import Ciphers
from backends.store import Store
from fsmount.learning.tidying import UNUSED_SECONDS
from policy.addresses import SlotPath
from policy.units import DAY

_FILE = "usage.json"


class UsageLog:
    def __init__(self, store: Store, ciphers: Ciphers, clock: Callable[[], float]) -> None:
        self._store, self._ciphers, self._clock = store, ciphers, clock
        self.since = clock() if (store.state / "runs").exists() else 0.0
        """Before this, runs may have used notes unrecorded."""
        self._days: dict[str, int] = {}
        self._is_saved = False
        with contextlib.suppress(OSError, ValueError, TypeError):
            since, days = json.loads((store.state / _FILE).read_bytes())
            self.since, self._days = float(since), {key: int(day) for key, day in dict(days).items()}
            self._is_saved = True

    def _key(self, place: SlotPath) -> str:
        return (
            self._ciphers[place.slot].blind_digest(hashlib.sha256(os.fsencode(str(place))).digest())[:8].hex()
        )

    def last_use(self, place: SlotPath) -> float:
        """The end of that day, or 0."""
        return self._days.get(self._key(place), 0) * DAY

    def use(self, place: SlotPath) -> None:
        self._note(place, self._clock())

    def move(self, old: SlotPath, new: SlotPath) -> None:
        if self._days:
            self._note(new, self.last_use(old))

    def _note(self, place: SlotPath, time: float) -> None:
        if (day := int(-(-time // DAY))) > self._days.get(key := self._key(place), 0):
            self._days[key], self._is_saved = day, False

    def save(self, now: float) -> None:
        """What is too old to matter is dropped."""
        if not self._is_saved:
            self._days = {key: day for key, day in self._days.items() if day * DAY > now - UNUSED_SECONDS}
            with contextlib.suppress(OSError):
                self._store.save(_FILE, json.dumps([self.since, self._days]))
                self._is_saved = True
