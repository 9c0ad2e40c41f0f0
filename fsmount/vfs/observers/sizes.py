"""The warning about a note that is over its limit."""

import stat
from collections.abc import AsyncIterator, Collection

from backends.interface import Stat
from backends.locks import QuickLock
from fsmount.vfs.slots.service import lstat
from fsmount.vfs.slots.slot import Observer, Slot
from policy.notes.warnings import NoteWarning, oversize
from policy.slots import Rules

_MOST_MARKED = 100


class SizeWarnings(Observer):
    """Looks at the backend when asked, so the route by which a file grew does not matter."""

    def __init__(self, slot: Slot) -> None:
        self._slot, self._lock = slot, QuickLock(slot.backlog)
        self._standing: list[NoteWarning] = []
        self._marked: set[str] = set()
        self._rules: Rules | None = None
        """By which the standing warnings were found. None if they have to be found anew."""

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        if len(self._marked) <= _MOST_MARKED:
            self._marked.update(paths)

    async def warnings(self) -> list[NoteWarning]:
        async with self._lock:
            spec, rules, marked = self._slot.spec, self._rules, self._marked
            self._rules, self._marked = None, set()
            if rules is not spec.rules or await self._may_differ(marked):
                self._standing = [
                    oversize(spec.address, path, st.st_size, spec.rules.warn_at, st.st_mtime_ns)
                    async for path, st in _limited_notes(self._slot)
                    if st.st_size > spec.rules.warn_at
                ]
            self._rules = spec.rules
            return self._standing

    async def _may_differ(self, marked: set[str]) -> bool:
        if marked and (
            self._standing or len(marked) > _MOST_MARKED or not self._slot.backend.health().is_listed
        ):
            return True
        found = filter(None, [await lstat(self._slot, path) for path in marked])
        return any(stat.S_ISDIR(st.st_mode) or st.st_size > self._slot.spec.rules.warn_at for st in found)


async def _limited_notes(slot: Slot) -> AsyncIterator[tuple[str, Stat]]:
    rules = slot.spec.rules
    async for path, st in slot.backend.scan("", rules.watches_sizes_below):
        if stat.S_ISREG(st.st_mode) and rules.watches_size_of(path):
            yield path, st


async def note_sizes(slot: Slot) -> list[tuple[str, int]]:
    """The files that have a size limit, largest first."""
    sizes = [(path, st.st_size) async for path, st in _limited_notes(slot)]
    return sorted(sizes, key=lambda entry: (-entry[1], entry[0]))
