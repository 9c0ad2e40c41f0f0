"""What each run last executed, where, and how that ended. One file a run, in the store's state."""

import contextlib
import json
from typing import NamedTuple

from backends.store import Store
from policy.callers import Run


class Invocation(NamedTuple):
    program: str | None = None
    """Without its arguments, which may hold secrets."""
    folder: str | None = None
    ended: float | None = None
    exit_status: int | None = None


class Invocations:
    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, run: Run) -> Invocation:
        """Empty for a run that left none."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            return Invocation(**json.loads((self._store.state / _file(run)).read_bytes()))
        return Invocation()

    def save(self, run: Run, invocation: Invocation) -> None:
        with contextlib.suppress(OSError):  # A full disk must not keep a run from ending.
            self._store.save(_file(run), json.dumps(invocation._asdict()))

    def drop(self, run: Run) -> None:
        (self._store.state / _file(run)).unlink(missing_ok=True)


def _file(run: Run) -> str:
    return f"invocations/{run}.json"
