"""A memory's search index."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import trio

from backends.index import Found, Index, IndexLost, NoteEntry
from fsmount.vfs.observers.contents import ContentObserver
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.recall.terms import LARGEST_NOTE

_T = TypeVar("_T")


class Indexer(ContentObserver):
    largest_file = LARGEST_NOTE

    def __init__(self, root: SlotRoot, folder: Path) -> None:
        """`folder` holds the indexes of local memories."""
        super().__init__(root)
        self._index = Index(None if root.slot.is_remote else folder / f"{root.slot.spec.address}.db")
        self._lock = trio.Lock()

    def _start_over(self) -> None:
        super()._start_over()
        self._titles: list[tuple[str, str]] | None = None

    async def drop_copies(self) -> None:
        async with self._lock:
            self._index.erase()
            self._start_over()

    async def settle(self) -> bool:
        """Wait until all changes so far are in the index. False if some could not be taken in."""
        async with self._slot.between_changes():  # `.slot/remember` may be writing.
            await self._slot.poll()
        await self._slot.backend.ready()
        # The first round may have begun before the last change, or may find the index gone.
        for attempt in range(3):
            if self._marked or self._work is not None:
                await self._begin().wait()
            if attempt and "" not in self._marked:
                return self._slot.backend.health().warning is None
        return False

    async def best(self, terms: Sequence[str], limit: int) -> Found | None:
        """None if the index has turned out to be unusable, and has to be made anew."""
        with contextlib.suppress(OSError):
            return await self._use(lambda: self._index.best(terms, limit))
        return None

    async def titles(self) -> list[tuple[str, str]] | None:
        """Like `best`."""
        with contextlib.suppress(OSError):
            self._titles = self._titles or await self._use(self._index.titles)
        return self._titles

    async def _use(self, work: Callable[[], _T], epoch: float | None = None) -> _T:
        """Raises IndexLost, also if the index has been started over since `epoch`."""
        async with self._lock:
            if epoch not in (None, self._epoch):
                raise IndexLost
            try:
                return await trio.to_thread.run_sync(work)
            except IndexLost:
                self._start_over()
                raise

    async def _stamps(self, tops: Sequence[str]) -> dict[str, int]:
        return await self._use(lambda: {p: s for top in tops for p, s in self._index.stamps(top).items()})

    async def _store(self, batch: Sequence[NoteEntry], epoch: float) -> None:
        await self._use(lambda: self._index.update(batch), epoch)
        self._titles = None
