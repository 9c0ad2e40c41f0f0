"""Keeping something level with what a memory's files hold. A change only marks its path."""

import logging
import stat
import time
from collections.abc import AsyncIterator, Sequence

import trio

from backends.index import NoteEntry
from backends.interface import Stat
from fsmount.vfs.cache import stamp_of
from fsmount.vfs.slots.changes import Created, Modified, Moved, Removed
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer
from policy.history.versions import is_versioned
from policy.names import STAGING_PREFIX, outermost
from policy.units import MIB

log = logging.getLogger(__name__)

_QUIET_SECONDS = 5.0
_MOST_MARKED = 2000
_BATCH_BYTES, _BATCH_FILES = 2 * MIB, 500


def is_searched(path: str) -> bool:
    return is_versioned(path) and STAGING_PREFIX not in path


class ContentObserver(Observer):
    """It reads the files whose stamps have changed, in the background."""

    largest_file: int

    def __init__(self, root: SlotRoot) -> None:
        self._slot = slot = root.slot
        self._work: trio.Event | None = None
        self._began = self._epoch = 0.0
        self._start_over()
        slot.on(Created, self._changed)
        slot.on(Modified, self._changed)
        slot.on(Removed, self._changed)
        slot.on(Moved, self._moved)

    async def _stamps(self, tops: Sequence[str]) -> dict[str, int]:
        """Of the files at or below `tops` that it has taken in."""
        raise NotImplementedError

    async def _store(self, batch: Sequence[NoteEntry], epoch: float) -> None:
        """If it has been started over since `epoch`, this must keep nothing."""
        raise NotImplementedError

    def _wants(self, path: str) -> bool:
        return is_searched(path)

    def _start_over(self) -> None:
        self._marked = {""}
        self._marked_at = self._epoch = time.monotonic()

    async def _changed(self, change: Created | Modified | Removed) -> None:
        self._mark((change.node.path,))

    async def _moved(self, change: Moved) -> None:
        self._mark([path for move in change.moves for path in (move.old, move.new)])

    def changed_outside(self, paths: Sequence[str]) -> None:
        self._mark(paths)

    def _mark(self, paths: Sequence[str]) -> None:
        self._marked_at = time.monotonic()
        if "" not in self._marked:
            self._marked.update(paths)
            if len(self._marked) > _MOST_MARKED:
                self._marked = {""}

    def tick(self) -> None:
        """Catch up once writers have paused. A remote memory is fetched only when somebody asks."""
        if self._marked and not self._slot.is_remote and time.monotonic() > self._marked_at + _QUIET_SECONDS:
            self._begin()

    def _begin(self) -> trio.Event:
        if self._work is None:
            self._work, self._began = trio.Event(), trio.current_time()
            trio.lowlevel.spawn_system_task(self._catch_up, self._work)
        return self._work

    async def _catch_up(self, done: trio.Event) -> None:
        paths, self._marked = self._marked, set()
        try:
            await self._take_in([""] if "" in paths else outermost(filter(is_searched, paths)))
        except OSError:
            self._mark([""])
        except Exception:
            log.exception("reading the notes of %r failed", self._slot.spec.address)
        finally:
            self._work = None
            done.set()

    async def _take_in(self, tops: Sequence[str]) -> None:
        epoch = self._epoch
        known = await self._stamps(tops)
        batch, size = [], 0
        for top in tops:
            async for path, st in self._entries_at(top):
                is_wanted = stat.S_ISREG(st.st_mode) and self._wants(path)
                if is_wanted and known.pop(path, None) != stamp_of(st):
                    batch.append(await self._entry(path, st))
                    size += len(batch[-1].data or b"")
                    await trio.lowlevel.checkpoint()
                if size > _BATCH_BYTES or len(batch) >= _BATCH_FILES:
                    await self._store(batch, epoch)
                    batch, size = [], 0
        if batch := batch + [NoteEntry(path, None) for path in known]:
            await self._store(batch, epoch)

    async def _entries_at(self, top: str) -> AsyncIterator[tuple[str, Stat]]:
        try:
            st = await self._slot.backend.stat(top)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        if stat.S_ISDIR(st.st_mode):
            async for entry in self._slot.backend.scan(top, is_searched):
                yield entry
        else:
            yield top, st

    async def _entry(self, path: str, st: Stat) -> NoteEntry:
        try:
            is_small = st.st_size <= self.largest_file
            data = (await self._slot.backend.peek(path, 0, self.largest_file))[1] if is_small else None
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            data = None
        return NoteEntry(path, stamp_of(st), data)
