"""How much of the daemon one run may take, so that the owner and the other runs are always served."""

import errno
from collections import Counter

from policy.callers import Caller, Run
from policy.errors import Refusal
from policy.units import MIB

MOST_OPEN = 4096
MOST_BUFFERED = 128 * MIB
MOST_WAITING = 512
MOST_WAITING_IN_ALL = 3072
"""Waiting requests of all agents together. The daemon has tasks for 4,096."""
MOST_GENERATING = 4
"""Texts that are being made for one run at once. Its further ones wait their turn."""
# A run can open this many, whatever the others have.
_ALWAYS_OPEN = 16


class Allowances:
    """Counts what each run uses. Agents outside any run count as one. The owner meets only the total."""

    def __init__(self, descriptors: int) -> None:
        """`descriptors` is the daemon's own limit. A deleted file that is open takes two."""
        self._most_of_agents = descriptors * 3 // 8
        self.most_open = min(MOST_OPEN, self._most_of_agents // 2)
        self._most_in_all = descriptors - min(descriptors // 8, 1024)  # The rest is for the socket.
        self._open = Counter[Run | None]()
        self._buffered = Counter[Run | None]()
        self._waiting = Counter[Run | None]()
        self._in_all = 0

    def check_open(self, caller: Caller, path: str) -> None:
        own = 0 if caller.is_owner else self._open[caller.run]
        if own >= self.most_open:
            reason = f"A run may have {self.most_open:,} files and folders open in its slots"
            raise Refusal(errno.EMFILE, path, reason, "Close some")
        agents_have_all = own >= _ALWAYS_OPEN and self._open.total() >= self._most_of_agents
        if agents_have_all or self._in_all >= self._most_in_all:
            raise Refusal(errno.ENFILE, path, "The daemon has too many files open", "Close some, or wait")

    def opened(self, caller: Caller) -> None:
        self._in_all += 1
        if not caller.is_owner:
            self._open[caller.run] += 1

    def closed(self, caller: Caller, buffered: int) -> None:
        self._in_all -= 1
        if not caller.is_owner:
            self._open[caller.run] -= 1
            self._buffered[caller.run] -= buffered
            if not self._open[caller.run]:
                del self._open[caller.run], self._buffered[caller.run]

    def buffered(self, caller: Caller, growth: int, path: str) -> None:
        """Count a handle's memory. Even growth that is refused counts, until the handle is closed."""
        if growth and not caller.is_owner:
            self._buffered[caller.run] += growth
            if growth > 0 and self._buffered[caller.run] > MOST_BUFFERED:
                reason = "A run's open listings, generated files and remote files may hold 128 MiB in all"
                raise Refusal(errno.ENOMEM, path, reason, "Close some")

    def begin_request(self, caller: Caller) -> None:
        """Count an agent's request as waiting. Called only while the daemon is crowded."""
        if self._waiting[caller.run] >= MOST_WAITING or self._waiting.total() >= MOST_WAITING_IN_ALL:
            raise Refusal(errno.EAGAIN, "", "Too many calls are waiting for the daemon", "Make fewer at once")
        self._waiting[caller.run] += 1

    def end_request(self, caller: Caller) -> None:
        self._waiting[caller.run] -= 1
        if not self._waiting[caller.run]:
            del self._waiting[caller.run]
