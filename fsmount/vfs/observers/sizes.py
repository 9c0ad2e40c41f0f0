"""The warning about a note that is over its limit."""

import stat
import time
from collections.abc import Sequence

from backends.locks import QuickLock
from fsmount.vfs.slots.changes import Created, Modified, Moved, Removed
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer, Slot
from policy.notes.warnings import NoteWarning, oversize
from policy.slots import SlotSpec

_TRUSTED_SECONDS = 1.0
"""For a remote memory, whose feed may be cut off."""


class SizeWarnings(Observer):
    """Looks at the backend when asked, so the route by which a file grew does not matter."""

    def __init__(self, root: SlotRoot) -> None:
        self._slot = slot = root.slot
        self._lock = QuickLock(slot.backlog)
        self._standing: list[NoteWarning] = []
        self._is_outdated = True
        self._seen_spec: SlotSpec | None = None
        self._seen_at = 0.0
        slot.on(Created, self._resized)
        slot.on(Modified, self._resized)
        slot.on(Removed, self._removed)
        slot.on(Moved, self._moved)

    def _touch(self, size: int) -> None:
        if self._standing or size > self._slot.spec.rules.warn_at or self._lock.is_held:
            self._is_outdated = True

    async def _resized(self, change: Created | Modified) -> None:
        self._touch(change.st.st_size)

    async def _removed(self, change: Removed) -> None:
        self._touch(0)

    async def _moved(self, change: Moved) -> None:
        self._touch(max(st.st_size for move in change.moves for _, _, st in move.each()))

    def changed_outside(self, paths: Sequence[str]) -> None:
        self._is_outdated = True

    async def drop_copies(self) -> None:
        self._is_outdated = True

    async def warnings(self) -> list[NoteWarning]:
        await self._slot.poll()
        async with self._lock:
            spec, now = self._slot.spec, time.monotonic()
            is_old = self._slot.is_remote and now > self._seen_at + _TRUSTED_SECONDS
            if self._is_outdated or spec is not self._seen_spec or is_old:
                self._is_outdated, self._seen_spec = False, None
                self._standing = [
                    oversize(spec.address, path, st.st_size, spec.rules.warn_at, st.st_mtime_ns)
                    async for path, st in self._slot.backend.scan("", spec.rules.watches_sizes_below)
                    if spec.rules.is_oversize(path, st.st_size) and stat.S_ISREG(st.st_mode)
                ]
                self._seen_spec, self._seen_at = spec, now
            return self._standing


async def note_sizes(slot: Slot) -> list[tuple[str, int]]:
    """The files that have a size limit, largest first."""
    rules = slot.spec.rules
    sizes = [
        (path, st.st_size)
        async for path, st in slot.backend.scan("", rules.watches_sizes_below)
        if stat.S_ISREG(st.st_mode) and rules.watches_size_of(path)
    ]
    return sorted(sizes, key=lambda entry: (-entry[1], entry[0]))
