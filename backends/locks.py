"""Keeping the hot path off trio's scheduler: a lock that does not yield, and the work that this puts off."""

import time
from collections.abc import Callable

import trio

from backends.background import Worker

_MOST_TO_CLOSE, _CLOSING_SECONDS = 64, 0.005
_TURN_SECONDS = 0.0003


class Backlog:
    """Work that waits beside the requests, whose reader does not yield to other tasks by itself."""

    __slots__ = ("_closer", "handovers")

    def __init__(self) -> None:
        self.handovers = 0
        """Tasks that have been handed a lock and are yet to run. Unless they do, its queue never drains."""
        self._closer = Worker(_call_in_thread, quiet=_CLOSING_SECONDS, longest=_CLOSING_SECONDS)

    def close_deleted(self, close: Callable[[], None]) -> None:
        """Close a deleted file soon, in a thread: that frees its blocks, which may wait for the disk."""
        if len(self._closer.marked) < _MOST_TO_CLOSE:
            self._closer.mark([close])
        else:
            close()


async def _call_in_thread(calls: set[Callable[[], None]]) -> None:
    await trio.to_thread.run_sync(lambda: [call() for call in calls])


class QuickLock:
    """A fair lock. Unlike trio's it does not yield when free, which would cost a trip
    through the scheduler on every request."""

    __slots__ = ("_backlog", "_waiting", "is_held")

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self.is_held = False
        self._waiting: trio.lowlevel.ParkingLot | None = None

    async def __aenter__(self) -> None:
        if not self.is_held:
            self.is_held = True
            return
        if self._waiting is None:
            self._waiting = trio.lowlevel.ParkingLot()
        await self._waiting.park()
        self._backlog.handovers -= 1

    async def __aexit__(self, *exception: object) -> None:
        if self._waiting:
            self._waiting.unpark()
            self._backlog.handovers += 1
        else:
            self.is_held = False


class Pace:
    """For a long loop on the event loop: awaiting it lets other callers in, every so often."""

    def __init__(self) -> None:
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    async def __call__(self) -> None:
        if time.monotonic() > self._turn_ends:
            await trio.lowlevel.cancel_shielded_checkpoint()
            self._turn_ends = time.monotonic() + _TURN_SECONDS
