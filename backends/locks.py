"""A lock for the hot path."""

import trio


class QuickLock:
    """First come, first served. Unlike trio's it does not yield when free, which would cost a trip
    through the scheduler on every request."""

    __slots__ = ("_waiting", "is_held")

    handovers = 0
    """How many tasks have been handed a lock and are yet to run. Whoever feeds the locks should let them,
    or a queue that has once formed never drains."""

    def __init__(self) -> None:
        self.is_held = False
        self._waiting: trio.lowlevel.ParkingLot | None = None

    async def __aenter__(self) -> None:
        if not self.is_held:
            self.is_held = True
            return
        if self._waiting is None:
            self._waiting = trio.lowlevel.ParkingLot()
        await self._waiting.park()
        QuickLock.handovers -= 1

    async def __aexit__(self, *exception: object) -> None:
        if self._waiting:
            self._waiting.unpark()
            QuickLock.handovers += 1
        else:
            self.is_held = False
