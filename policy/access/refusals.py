"""The latest refusals, kept because an errno alone cannot give a reason."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from typing import NamedTuple

from policy.callers import Caller
from policy.errors import Refusal
from policy.text import printable
from policy.units import show_time

_KEPT = 20


class Refused(NamedTuple):
    time: float
    caller: Caller
    operation: str
    path: str
    code: int
    message: str

    def __str__(self) -> str:
        return printable(
            f"{show_time(self.time)} {errno.errorcode[self.code]}: {self.operation} of {self.path or '.'}"
            f" by {self.caller.author}. {self.message}"
        )


class RefusalLog:
    latest: tuple[Refused, ...] = ()
    """Newest first."""

    def add(self, now: float, caller: Caller, operation: str, refusal: Refusal) -> None:
        new = Refused(now, caller, operation, refusal.path, refusal.errno or errno.EIO, str(refusal.strerror))
        others = [old for old in self.latest if old[1:] != new[1:]]
        self.latest = (new, *others[: _KEPT - 1])

    @contextlib.contextmanager
    def noting(self, clock: Callable[[], float], caller: Caller, operation: str) -> Iterator[None]:
        """Add the refusal that is raised inside, if there is one, and pass it on."""
        try:
            yield
        except Refusal as refusal:
            self.add(clock(), caller, operation, refusal)
            raise
