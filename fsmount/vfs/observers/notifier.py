"""Telling those who watch the mount that `_WARNINGS.md` has come, changed or gone."""

import contextlib
import time
from collections.abc import Sequence

import trio

from fsmount.vfs.cache import Event
from fsmount.vfs.slots.changes import Modified, Moved, Removed
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer
from policy.names import WARNINGS_FILE
from policy.notes.warnings import NoteWarning

_QUIET_SECONDS = 0.5


class WarningsNotifier(Observer):
    def __init__(self, root: SlotRoot) -> None:
        self._root, self._slot = root, root.slot
        self._told: list[NoteWarning] = []
        self._changed_at: float | None = None
        self._is_working = False
        for kind in (Modified, Removed, Moved):
            self._slot.on(kind, self._changed)

    async def _changed(self, change: object) -> None:
        self._changed_at = time.monotonic()

    def changed_outside(self, paths: Sequence[str]) -> None:
        if not self._slot.is_remote and "" not in paths:  # Either would mean reading all the time.
            self._changed_at = time.monotonic()

    def tick(self) -> None:
        is_due = self._changed_at is not None and time.monotonic() > self._changed_at + _QUIET_SECONDS
        if is_due and self._root.lookups and not self._is_working:
            self._changed_at, self._is_working = None, True
            trio.lowlevel.spawn_system_task(self._tell)

    async def _tell(self) -> None:
        with contextlib.suppress(OSError):
            is_listed = await self._root.top_entries.listed(self._root, ())
            told, self._told = self._told, await self._slot.warnings() if is_listed else []
            if self._told != told:
                event = Event.DELETED if not self._told else Event.MODIFIED if told else Event.CREATED
                self._root.cache.announce(self._root, WARNINGS_FILE, event)
        self._is_working = False
