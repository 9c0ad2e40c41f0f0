"""A project's conversations, the latest first. A page's mtime is the time of its last words."""

import math
import stat
from collections.abc import Collection

from backends.background import Worker
from fsmount.vfs.observers.contents import entries_at
from fsmount.vfs.slots.slot import Observer, Slot
from policy.notes.scope import counts_as_note


class LatestPages(Observer):
    """Looks only at the pages that have changed, so that a start does not get slower with their number."""

    def __init__(self, slot: Slot) -> None:
        self._slot, self._worker = slot, Worker(self._catch_up, quiet=math.inf)
        self._latest: list[tuple[float, str]] = []

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        self._worker.mark(paths)

    async def drop_copies(self) -> None:
        self._latest = []
        self._worker.mark([""])

    async def _catch_up(self, paths: set[str]) -> None:
        is_all = "" in paths
        found = [
            (st.st_mtime_ns / 1e9, path)
            for top in ([""] if is_all else paths)
            async for path, st in entries_at(self._slot, top)
            if stat.S_ISREG(st.st_mode) and "/" not in path and counts_as_note(path)
        ]
        kept = [] if is_all else [one for one in self._latest if one[1] not in paths]
        self._latest = sorted(found + kept, reverse=True)

    async def listed(self) -> list[tuple[float, str]]:
        await self._worker.flush()
        return self._latest


async def latest_pages(slot: Slot, most: int, *, wait: bool = True) -> list[tuple[float, str]]:
    """The time and the path of each. Without `wait`, it does not ask for changes that are not yet known."""
    if wait:
        await slot.poll()
    return (await next(one for one in slot.observers if isinstance(one, LatestPages)).listed())[:most]
