"""Versions of what a local memory holds, and of the changes that do not pass the mount."""

import contextlib
import logging
import stat
import time
from collections.abc import Iterable, Sequence

import trio

from backends.history import queries
from backends.history.database import History, HistoryError
from backends.interface import Stat
from backends.locks import Pace
from fsmount.vfs.observers.contents import is_searched
from fsmount.vfs.observers.recorder import VersionRecorder
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer
from policy.names import outermost

log = logging.getLogger(__name__)

# A save has several steps, and a log never rests.
_QUIET_SECONDS, _LONGEST_WAIT_SECONDS = 0.9, 60.0
_SURVEYING_SHARE = 0.05
_MOST_MARKED = 20_000


class BackgroundRecorder(Observer):
    def __init__(self, root: SlotRoot, history: History) -> None:
        self._slot, self._history = root.slot, history
        self._marked: dict[str, tuple[float, float]] = {}
        """By path: when it was first and last heard of."""
        self._is_survey_due, self._next_survey = True, time.monotonic() + _QUIET_SECONDS
        self._is_working = False

    def changed_outside(self, paths: Sequence[str]) -> None:
        now = time.monotonic()
        for path in () if self._slot.is_remote else paths:
            if not path or len(self._marked) >= _MOST_MARKED:
                self._is_survey_due = True
            elif is_searched(path):
                self._marked[path] = self._marked.get(path, (now,))[0], now

    def tick(self) -> None:
        if (self._marked or self._is_survey_due) and not (self._is_working or self._slot.is_remote):
            self._is_working = True
            trio.lowlevel.spawn_system_task(self._work)

    async def _work(self) -> None:
        try:
            # While the whole folder is away, as on a disk that is unplugged, nothing in it counts as deleted.
            if stat.S_ISDIR((await self._slot.backend.stat("")).st_mode) and self._history.has_room():
                await self._record_settled()
        except OSError:
            pass
        except Exception:
            log.exception("recording the changes in %r failed", self._slot.spec.address)
        finally:
            self._is_working = False

    async def _record_settled(self) -> None:
        now = time.monotonic()
        if self._is_survey_due and now > self._next_survey:
            self._is_survey_due = False
            differing = await self._differing("", trusts_times=True)
            self._next_survey = now + (time.monotonic() - now) / _SURVEYING_SHARE
            await self._observe(path for path in differing if path not in self._marked)
        settled = {
            path: self._marked.pop(path)
            for path, (first, last) in list(self._marked.items())
            if now > min(last + _QUIET_SECONDS, first + _LONGEST_WAIT_SECONDS)
        }
        paths, pace = set(settled), Pace()
        for path in outermost(settled):
            if await self._may_hold_more(path):
                paths.update(await self._differing(path, trusts_times=False))
            await pace()
        await self._observe(sorted(paths))

    async def _may_hold_more(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            if stat.S_ISDIR((await self._slot.backend.stat(path)).st_mode):
                return True
        address = self._slot.spec.address
        return await self._history.run(lambda db: queries.knows_below(db, address, path))

    async def _differing(self, folder: str, *, trusts_times: bool) -> list[str]:
        """The paths below `folder` that may not be as history has them."""
        address, found, pace = self._slot.spec.address, [], Pace()
        known = await self._history.read(lambda db: queries.present_below(db, address, folder))
        async for path, st in self._slot.backend.scan(folder, is_searched):
            state = known.pop(path, None)
            if not (trusts_times and state and _is_as_recorded(st, *state)):
                found.append(path)
            await pace()
        return list(filter(is_searched, [*known, *found]))

    async def _observe(self, paths: Iterable[str]) -> None:
        recorder = self._slot.observer(VersionRecorder)
        for path in paths:
            if not self._history.has_room():
                self._is_survey_due = True
                return
            try:
                await recorder.observe(path)
            except HistoryError:
                return
            except OSError:
                pass  # It cannot be read.
            await trio.lowlevel.checkpoint()


def _is_as_recorded(st: Stat, mode: int, size: int, since: float) -> bool:
    if stat.S_IMODE(st.st_mode) != mode:
        return False
    return stat.S_ISDIR(st.st_mode) or (st.st_size == size and st.st_ctime_ns / 1e9 < since)
