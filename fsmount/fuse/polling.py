"""A faster way for pyfuse3 to wait for requests.

Falling asleep and being woken costs more than answering does, and so does a trip through trio's scheduler.
So after an answer the same task looks for the next request at once, and keeps looking for a moment.
pyfuse3 reaches trio through a module attribute, which its own asyncio support replaces too. This relies on
what pyfuse3 does with it, which is why its version is pinned.
"""

import select
from collections.abc import Callable
from time import monotonic
from types import SimpleNamespace

import pyfuse3
import trio

from backends.locks import Backlog
from fsmount.fuse.handshake import Adoption, Handshake

# A program that makes one call after another is back within this time.
_POLL_SECONDS = 50e-6
# Timers, threads' results and the control socket wait no longer than this for their turn.
_TURN_SECONDS = 0.004


class Reader:
    """Stands in for pyfuse3's lock on reading requests, and for its wait until there is one."""

    def __init__(self, backlog: Backlog, before_reading: Callable[[], None]) -> None:
        self._backlog, self._before_reading = backlog, before_reading
        self.adoption: Adoption | None = None
        self._is_taken = False
        self._others = trio.lowlevel.ParkingLot()
        self._has_standby = False
        self._turn_ends = 0.0
        self._poller = select.poll()
        self._fd = -1
        self._handshake: Handshake | Adoption | None = None
        self.is_stopped = False
        """Set at `terminate`, which by itself stops only a task that is asleep."""

    def amend_handshake(self) -> None:
        """Call from the handler of INIT."""
        self._handshake = self.adoption or Handshake(self._fd)

    async def __aenter__(self) -> None:
        if self._handshake is not None:
            self._handshake.finish()
            self._handshake = None
        while self._is_taken:
            try:
                await self._others.park()
            finally:
                self._has_standby = False
        self._is_taken = True

    async def __aexit__(self, *exception: object) -> None:
        self._is_taken = False
        # The standby gets to run, and to take over, only if this task has to wait while it answers.
        if not self._has_standby and self._others.unpark():
            self._has_standby = True

    async def wait_readable(self, fd: int) -> None:
        if fd != self._fd:
            self._fd = fd
            self._poller.register(fd, select.POLLIN)
        while self._backlog.handovers:
            await trio.lowlevel.checkpoint()
        poll, now = self._poller.poll, monotonic()
        # pyfuse3 starts a task whenever none is waiting, and only a turn lets that one come and wait.
        if now > self._turn_ends or not (self._has_standby or self._others):
            await trio.lowlevel.checkpoint()
            now = monotonic()
            self._turn_ends = now + _TURN_SECONDS
        # Always the last thing done: a request can be withdrawn, and pyfuse3's read would then block.
        while not (poll(0) or self.is_stopped):
            if monotonic() > now + _POLL_SECONDS:
                await trio.lowlevel.wait_readable(fd)
                self._turn_ends = monotonic() + _TURN_SECONDS
        if self.is_stopped:  # libfuse would read the request, and drop it.
            raise trio.ClosedResourceError
        self._before_reading()


def install(backlog: Backlog, before_reading: Callable[[], None]) -> Reader:
    reader = Reader(backlog, before_reading)
    lowlevel = SimpleNamespace(**vars(trio.lowlevel) | {"wait_readable": reader.wait_readable})
    vars(pyfuse3)["trio"] = SimpleNamespace(**vars(trio) | {"Lock": lambda: reader, "lowlevel": lowlevel})
    return reader
