"""Work that nobody waits for. It is done between requests, while the caller is waking up."""

import contextlib
from collections import deque
from collections.abc import Callable

_MOST_PENDING = 16

pending: deque[Callable[[], None]] = deque()


def add(chore: Callable[[], None]) -> None:
    pending.append(chore)
    if len(pending) > _MOST_PENDING:
        do_one()


def do_one() -> None:
    with contextlib.suppress(OSError):
        pending.popleft()()
