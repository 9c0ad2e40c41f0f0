"""When each run was live, and what it could write. A file for each, named for its end once it has one."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from backends.store import Store
from policy.callers import Run
from policy.conversations.attribution import Span

_FOLDER = "conversations/spans"
_TICK_SECONDS = 0.02  # Files are dated by a clock that lags by up to this.


@contextlib.contextmanager
def recorded(store: Store, span: Span) -> Iterator[Span]:
    """Around a run's program. Yields `span` with its start."""
    span = span._replace(start=time.time() - _TICK_SECONDS)
    name = f"{_FOLDER}/new-{os.urandom(8).hex()}"
    store.save(name, json.dumps(span[:-1]))
    path = store.state / name
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        path = path.rename(path.with_name(path.name.replace("new", "live")))
        try:
            yield span
        finally:
            _end(path)


def spans_since(store: Store, earliest: float) -> list[Span]:
    """A run whose command was killed counts as live until now, when that is noticed."""
    while True:
        with contextlib.suppress(FileNotFoundError):  # One has ended meanwhile.
            paths = (_settled(path) for path in (store.state / _FOLDER).glob("[l0-9]*"))
            ends = ((path, float(path.name.split("-")[0].replace("live", "inf"))) for path in paths)
            found = [(json.loads(path.read_bytes()), end) for path, end in ends if end >= earliest]
            return [Span(Run(*run), *rest)._replace(end=end) for (run, *rest), end in found]


def _settled(path: Path) -> Path:
    if path.name.startswith("live"):
        with contextlib.suppress(BlockingIOError), open(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return _end(path)
    return path


def _end(path: Path) -> Path:
    return path.rename(path.with_name(path.name.replace("live", str(time.time()))))
