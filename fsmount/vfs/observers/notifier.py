"""Telling those who watch the mount that `_WARNINGS.md` has come, changed or gone."""

import contextlib
from collections.abc import Collection

from backends.background import Worker
from fsmount.vfs.cache import Event
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer
from policy.names import WARNINGS_FILE
from policy.notes.warnings import NoteWarning

_QUIET_SECONDS = 1.1  # Longer than a tick, so that it waits for the end of a burst of writes.


class WarningsNotifier(Observer):
    def __init__(self, root: SlotRoot) -> None:
        self._root, self._slot = root, root.slot
        self._told: list[NoteWarning] = []
        self._worker = Worker[None](self._tell, quiet=_QUIET_SECONDS)

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        # Other machines' changes and rescans never cease, and each would have notes read.
        if self._root.lookups and "" not in paths and not (is_outside and self._slot.traits.remote):
            self._worker.mark([None])

    async def _tell(self, _: object) -> None:
        with contextlib.suppress(OSError):  # Any failure costs only a file event.
            is_listed = await self._root.top_entries.listed(self._root, ())
            told, self._told = self._told, await self._slot.warnings() if is_listed else []
            if self._told != told:
                event = Event.DELETED if not self._told else Event.MODIFIED if told else Event.CREATED
                self._root.cache.announce(self._root, WARNINGS_FILE, event)
