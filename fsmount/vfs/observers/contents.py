"""Keeping something in step with what a memory's files hold. A change only marks its path."""

import math
import stat
from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple

import trio

from backends.background import Worker
from backends.interface import Stat
from backends.unreadable import OUT_OF_REACH
from fsmount.vfs.cache import stamp_of
from fsmount.vfs.slots.slot import Observer, Slot
from policy.names import outermost
from policy.units import MIB
from policy.versions import is_versioned

_QUIET_SECONDS = 4.0
_MOST_MARKED = 2000
_BATCH_BYTES, _BATCH_FILES = 2 * MIB, 500


async def entries_at(slot: Slot, top: str) -> AsyncIterator[tuple[str, Stat]]:
    """The file at `top`, or all that is below it."""
    try:
        st = await slot.backend.stat(top)
    except OUT_OF_REACH:
        return
    if stat.S_ISDIR(st.st_mode):
        async for entry in slot.backend.scan(top, is_versioned):
            yield entry
    else:
        yield top, st


class NoteEntry(NamedTuple):
    path: str
    stamp: int | None
    """None: it is gone."""
    data: bytes | None = None
    """None for a file that is not searched."""


class ContentObserver(Observer):
    """Reads the files whose stamps have changed, once writers have paused or somebody asks."""

    largest_file: int

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._worker = Worker(self._catch_up, quiet=math.inf if slot.traits.remote else _QUIET_SECONDS)
        self._epoch = 0

    async def _stamps(self, tops: Sequence[str]) -> dict[str, int]:
        """Of the files at or below `tops` that it has taken in."""
        raise NotImplementedError

    async def _store(self, batch: Sequence[NoteEntry], epoch: int) -> None:
        """If it has been started over since `epoch`, this must keep nothing."""
        raise NotImplementedError

    def _wants(self, path: str) -> bool:
        return is_versioned(path)

    def _start_over(self) -> None:
        self._epoch += 1
        self._worker.mark([""])

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        marked = self._worker.marked
        self._worker.mark([""] if "" in marked or len(marked) + len(paths) > _MOST_MARKED else paths)

    async def _catch_up(self, paths: set[str]) -> None:
        try:
            await self._take_in([""] if "" in paths else outermost(filter(is_versioned, paths)))
        except OSError:
            if self._slot.source is not None:
                self._worker.mark([""])

    async def _take_in(self, tops: Sequence[str]) -> None:
        epoch = self._epoch
        known = await self._stamps(tops)
        batch, size = [], 0
        for top in tops:
            async for path, st in entries_at(self._slot, top):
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

    async def _entry(self, path: str, st: Stat) -> NoteEntry:
        try:
            is_small = st.st_size <= self.largest_file
            data = (await self._slot.backend.peek(path, 0, self.largest_file))[1] if is_small else None
        except OUT_OF_REACH:
            data = None
        return NoteEntry(path, stamp_of(st), data)
