"""A memory's search index."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from backends.background import Worker
from backends.resources import Resources
from backends.store import folder_of
from fsmount.notes.terms import LARGEST_NOTE
from fsmount.recall.index import Index, IndexLost
from fsmount.vfs.observers.contents import ContentObserver, NoteEntry
from fsmount.vfs.slots.slot import Slot
from policy.notes.scope import counts_as_note
from policy.redacting import Redaction

_T = TypeVar("_T")
_OPEN_SECONDS = 30.0


class Indexer(ContentObserver):
    def __init__(self, slot: Slot, file: Path | None, pages: str | None) -> None:
        super().__init__(slot)
        self._index, self._lock = Index(file, pages), trio.Lock()
        self.largest_file = -1 if pages else LARGEST_NOTE
        self._titles: list[tuple[str, str]] | None = None
        self._resting = Worker[None](self._rest, quiet=_OPEN_SECONDS)

    def _wants(self, path: str) -> bool:
        return counts_as_note(path)

    def _start_over(self) -> None:
        super()._start_over()
        self._titles = None

    async def drop_copies(self) -> None:
        async with self._lock:
            self._index.erase()
            self._start_over()

    async def settle(self) -> bool:
        """Wait until all changes so far are in the index. False if some could not be taken in."""
        async with self._slot.between_changes():  # `.slot/remember` may be writing.
            await self._slot.poll()
        await self._slot.backend.ready()
        for _ in range(2):  # The first try may find the index gone.
            await self._worker.flush()
            if "" not in self._worker.marked:
                return self._slot.backend.health().warning is None
        return False

    async def ask(
        self, question: Callable[[Index], _T], seconds: float, *, is_quick: bool = False
    ) -> tuple[_T | None, bool]:
        """The answer, and whether the index was complete. It waits at most `seconds` for that.

        The answer is None if no index can be made. It is asked in a thread, unless the question `is_quick`
        and the index is at hand.
        """
        deadline = trio.current_time() + seconds
        for _ in range(2):  # The first try may find the index gone or damaged.
            is_complete = False
            with trio.move_on_at(deadline), contextlib.suppress(OSError):
                is_complete = await self.settle()
            with contextlib.suppress(OSError):
                return await self._use(partial(question, self._index), is_quick=is_quick), is_complete
        return None, False

    async def titles(self) -> list[tuple[str, str]] | None:
        """Of all notes, by path. None if the index has to be made anew."""
        with contextlib.suppress(OSError):
            self._titles = self._titles or await self._use(self._index.titles)
        return self._titles

    async def _use(self, work: Callable[[], _T], epoch: int | None = None, *, is_quick: bool = False) -> _T:
        """Raises IndexLost, also if the index has been started over since `epoch`."""
        async with self._lock:
            if epoch not in (None, self._epoch):
                raise IndexLost
            self._resting.mark([None])
            try:
                return work() if is_quick and self._index.is_at_hand else await trio.to_thread.run_sync(work)
            except IndexLost:
                self._start_over()
                raise

    async def _rest(self, _: object) -> None:
        async with self._lock:
            self._index.rest()

    async def _stamps(self, tops: Sequence[str]) -> dict[str, int]:
        return await self._use(lambda: {p: s for top in tops for p, s in self._index.stamps(top).items()})

    async def _store(self, batch: Sequence[NoteEntry], epoch: int) -> None:
        while batch:
            batch = await self._use(partial(self._index.update, batch), epoch)
            self._titles = None


def indexer_of(slot: Slot) -> Indexer:
    return next(observer for observer in slot.observers if isinstance(observer, Indexer))


class Indexes:
    """Those of local slots are files in the store. A remote memory's is in RAM."""

    def __init__(self, resources: Resources) -> None:
        self._home, self._folder = resources.store.home, resources.store.state / "index"
        resources.redactors.append(self._redact)

    def add(self, slot: Slot) -> Indexer:
        file: Path | None = self._folder / f"{slot.spec.address}.db"
        if slot.traits.remote:
            Index(file).erase()  # From when it was local.
            file = None
        pages = f"{self._home}/{folder_of(slot.spec.address)}" if slot.traits.imported else None
        return Indexer(slot, file, pages)

    async def _redact(self, redaction: Redaction) -> None:
        """An index keeps the words of earlier contents. Each is made anew from the present notes."""
        if not redaction.dry_run:
            for file in self._folder.glob("*/*.db*"):  # Also those of memories that have left the config.
                file.unlink(missing_ok=True)
