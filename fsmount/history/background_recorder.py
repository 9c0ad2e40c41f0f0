"""Recording what a local memory holds at first, and the changes made directly in the store."""

import contextlib
import stat
from collections.abc import Collection, Iterable

import trio

from backends.background import Worker
from backends.interface import Stat
from backends.locks import Pace
from fsmount.history import queries
from fsmount.history.database import History, HistoryError
from fsmount.history.recorder import VersionRecorder
from fsmount.vfs.slots.slot import Observer, Slot
from policy.names import outermost
from policy.versions import is_versioned

# Wait for the last step of a save, but not for ever: a busy log is never quiet.
_QUIET_SECONDS, _LONGEST_WAIT_SECONDS = 0.9, 60.0
_SURVEYING_SHARE = 0.05
_MOST_MARKED = 20_000


class BackgroundRecorder(Observer):
    def __init__(self, slot: Slot, recorder: VersionRecorder, history: History) -> None:
        self._slot, self._recorder, self._history = slot, recorder, history
        self._heard: dict[str, tuple[float, float]] = {}
        """By path: when it was first and last heard of."""
        self._next_survey = 0.0
        self._worker = Worker(self._work, quiet=_QUIET_SECONDS, longest=_QUIET_SECONDS)

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        now = trio.current_time()
        for path in paths if is_outside else {""}.intersection(paths):
            if not path or len(self._heard) >= _MOST_MARKED:
                self._worker.mark([""])
            elif is_versioned(path):
                self._heard[path] = self._heard.get(path, (now,))[0], now
                self._worker.mark([path])

    async def _work(self, paths: set[str]) -> None:
        with contextlib.suppress(OSError):  # After any failure, what still waits is tried again.
            # While the whole folder is away, as on a disk that is unplugged, nothing in it counts as deleted.
            if stat.S_ISDIR((await self._slot.backend.stat("")).st_mode) and self._history.has_room():
                await self._record_settled(paths)
        self._worker.mark(paths if self._slot.source else ())

    async def _record_settled(self, waiting: set[str]) -> None:
        """Record the paths that have been quiet for long enough, and take them out of `waiting`."""
        now = trio.current_time()
        if "" in waiting and now > self._next_survey:
            waiting.remove("")
            differing = await self._differing("", trusts_times=True)
            self._next_survey = now + (trio.current_time() - now) / _SURVEYING_SHARE
            await self._observe(path for path in differing if path not in self._heard)
        paths, pace = set(), Pace()
        for path in filter(None, list(waiting)):
            first, last = self._heard.get(path, (0, 0))
            if now >= min(last + _QUIET_SECONDS, first + _LONGEST_WAIT_SECONDS):
                self._heard.pop(path, None)
                paths.add(path)
        waiting -= paths
        for path in outermost(paths):
            if await self._may_hold_more(path):
                paths.update(await self._differing(path, trusts_times=False))
            await pace()
        await self._observe(sorted(paths))

    async def _may_hold_more(self, path: str) -> bool:
        with contextlib.suppress(OSError):  # Then what history knows below it is looked at.
            if stat.S_ISDIR((await self._slot.backend.stat(path)).st_mode):
                return True
        address = self._slot.spec.address
        return await self._history.run(lambda db: queries.knows_below(db, address, path))

    async def _differing(self, folder: str, *, trusts_times: bool) -> list[str]:
        """The paths below `folder` that may not be as history has them."""
        address, found, pace = self._slot.spec.address, [], Pace()
        known = await self._history.read(lambda db: queries.present_below(db, address, folder))
        async for path, st in self._slot.backend.scan(folder, is_versioned):
            state = known.pop(path, None)
            if not (trusts_times and state and _is_as_recorded(st, *state)):
                found.append(path)
            await pace()
        return list(filter(is_versioned, [*known, *found]))

    async def _observe(self, paths: Iterable[str]) -> None:
        for path in paths:
            if not self._history.has_room():
                self._worker.mark([""])
                return
            try:
                await self._recorder.observe(path)
            except HistoryError:
                return
            except OSError:
                pass  # An unreadable file gets no version.
            await trio.lowlevel.checkpoint()


def _is_as_recorded(st: Stat, mode: int, size: int, since: float) -> bool:
    if stat.S_IMODE(st.st_mode) != mode:
        return False
    return stat.S_ISDIR(st.st_mode) or (st.st_size == size and st.st_ctime_ns / 1e9 < since)
