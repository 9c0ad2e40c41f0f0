"""Keeping a memory's search index level with its files. A change only marks its path."""

import contextlib
import logging
import stat
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import trio

from backends.index import Entry, Found, Index, IndexLost
from backends.interface import Stat
from fsmount.vfs.cache import stamp_of
from fsmount.vfs.slots.changes import Created, Modified, Moved, Removed
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer
from policy.history.versions import is_versioned
from policy.names import STAGING_PREFIX
from policy.recall.terms import LARGEST_NOTE
from policy.units import MIB

log = logging.getLogger(__name__)
_T = TypeVar("_T")

_QUIET_SECONDS = 5.0
_MOST_MARKED = 2000
_BATCH_BYTES, _BATCH_FILES = 2 * MIB, 500


def is_searched(path: str) -> bool:
    return is_versioned(path) and STAGING_PREFIX not in path


class Indexer(Observer):
    def __init__(self, root: SlotRoot, folder: Path) -> None:
        """`folder` holds the indexes of local memories."""
        self._slot = slot = root.slot
        self._index = Index(None if slot.is_remote else folder / f"{slot.spec.address}.db")
        self._lock = trio.Lock()
        self._marked = {""}
        self._marked_at = time.monotonic()
        self._work: trio.Event | None = None
        self._epoch = 0
        self._titles: list[tuple[str, str]] | None = None
        slot.on(Created, self._changed)
        slot.on(Modified, self._changed)
        slot.on(Removed, self._changed)
        slot.on(Moved, self._moved)

    async def _changed(self, change: Created | Modified | Removed) -> None:
        if change.node.path not in self._marked:
            self.changed_outside((change.node.path,))

    async def _moved(self, change: Moved) -> None:
        self.changed_outside([path for move in change.moves for path in (move.old, move.new)])

    def changed_outside(self, paths: Sequence[str]) -> None:
        self._marked_at = time.monotonic()
        if "" not in self._marked:
            self._marked.update(paths)
            if len(self._marked) > _MOST_MARKED:
                self._marked = {""}

    async def drop_copies(self) -> None:
        async with self._lock:
            self._index.erase()
            self._start_over()

    def _start_over(self) -> None:
        self._marked, self._marked_at, self._titles = {""}, time.monotonic(), None
        self._epoch += 1

    def tick(self) -> None:
        """Catch up once writers have paused. A remote memory is fetched only for a query."""
        if self._marked and not self._slot.is_remote and time.monotonic() > self._marked_at + _QUIET_SECONDS:
            self._begin()

    def _begin(self) -> trio.Event:
        if self._work is None:
            self._work = trio.Event()
            trio.lowlevel.spawn_system_task(self._catch_up, self._work)
        return self._work

    async def settle(self) -> bool:
        """Wait until all changes so far are in the index. False if some could not be taken in."""
        async with self._slot.between_changes():  # `.slot/remember` may be writing.
            self._slot.backend.poll()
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
        with contextlib.suppress(IndexLost, OSError):
            return await self._use(lambda: self._index.best(terms, limit))
        return None

    async def titles(self) -> list[tuple[str, str]] | None:
        """Like `best`."""
        with contextlib.suppress(IndexLost, OSError):
            self._titles = self._titles or await self._use(self._index.titles)
        return self._titles

    async def _use(self, work: Callable[[], _T], epoch: int | None = None) -> _T:
        """Raises IndexLost, also if the index has been started over since `epoch`."""
        async with self._lock:
            if epoch not in (None, self._epoch):
                raise IndexLost
            try:
                return await trio.to_thread.run_sync(work)
            except IndexLost:
                self._start_over()
                raise

    async def _catch_up(self, done: trio.Event) -> None:
        paths, self._marked = self._marked, set()
        try:
            await self._take_in([""] if "" in paths else list(filter(is_searched, paths)))
        except (IndexLost, OSError):
            self._marked, self._marked_at = {""}, time.monotonic()
        except Exception:
            log.exception("indexing %r failed", self._slot.spec.address)
        finally:
            self._work = None
            done.set()

    async def _take_in(self, tops: Sequence[str]) -> None:
        epoch = self._epoch
        known = await self._use(lambda: {p: s for top in tops for p, s in self._index.stamps(top).items()})
        present = {path: st for top in tops for path, st in await self._files_at(top)}
        batch, size = [Entry(path, None) for path in known.keys() - present.keys()], 0
        for path, st in present.items():
            if known.get(path) != stamp_of(st):
                batch.append(await self._entry(path, st))
                size += len(batch[-1].data or b"")
                await trio.lowlevel.checkpoint()
            if size > _BATCH_BYTES or len(batch) >= _BATCH_FILES:
                await self._store(batch, epoch)
                batch, size = [], 0
        if batch:
            await self._store(batch, epoch)

    async def _store(self, batch: Sequence[Entry], epoch: int) -> None:
        await self._use(lambda: self._index.update(batch), epoch)
        self._titles = None

    async def _files_at(self, top: str) -> list[tuple[str, Stat]]:
        try:
            st = await self._slot.backend.stat(top)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []
        entries = await self._slot.backend.walk(top, is_searched) if stat.S_ISDIR(st.st_mode) else [(top, st)]
        return [(path, st) for path, st in entries if stat.S_ISREG(st.st_mode) and is_searched(path)]

    async def _entry(self, path: str, st: Stat) -> Entry:
        try:
            is_small = st.st_size <= LARGEST_NOTE
            data = (await self._slot.backend.peek(path, 0, LARGEST_NOTE))[1] if is_small else None
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            data = None
        return Entry(path, stamp_of(st), data)
