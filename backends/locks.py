"""Keeping the hot path off trio's scheduler: a lock that does not yield, and the work that this puts off."""

import contextlib
import time
from collections import deque
from collections.abc import Callable

import trio

_MOST_DEFERRED = 16
_TURN_SECONDS = 0.0003


class Backlog:
    """What whoever reads the kernel's requests has to make room for, since it does not yield by itself."""

    __slots__ = ("deferred", "handovers")

    def __init__(self) -> None:
        self.handovers = 0
        """Tasks that have been handed a lock and are yet to run. Unless they do, its queue never drains."""
        self.deferred: deque[Callable[[], None]] = deque()
        """Work that nobody waits for. It is done between requests, while the caller is waking up."""

    def defer(self, work: Callable[[], None]) -> None:
        self.deferred.append(work)
        if len(self.deferred) > _MOST_DEFERRED:
            self.do_one()

    def do_one(self) -> None:
        with contextlib.suppress(OSError):
            self.deferred.popleft()()


class QuickLock:
    """First come, first served. Unlike trio's it does not yield when free, which would cost a trip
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
