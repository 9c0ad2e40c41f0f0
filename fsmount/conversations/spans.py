"""When each run was live, and what it could write. A file for each, named for its end once it has one."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from backends.store import Store
from fsmount.conversations.attribution import Span
from policy.callers import Run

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
            _end(path, time.time())


def spans_since(store: Store, earliest: float) -> list[Span]:
    """Those that had not ended by then. The live are read first, so one that ends meanwhile is not missed."""
    folder, spans = store.state / _FOLDER, []
    for path in folder.glob("live-*"):
        with contextlib.suppress(FileNotFoundError, ValueError), open(path) as file:
            span = _parsed(file.read())
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                _end(path, _end_of_killed(store, span))
            except BlockingIOError:
                spans.append(span)
    for path in folder.glob("[0-9]*"):
        with contextlib.suppress(ValueError):  # A power cut may leave a file empty.
            if (end := float(path.name.partition("-")[0])) >= earliest:
                spans.append(_parsed(path.read_text())._replace(end=end))
    return spans


def _parsed(text: str) -> Span:
    run, *rest = json.loads(text)
    return Span(Run(*run), *rest)


def _end_of_killed(store: Store, span: Span) -> float:
    """When the daemon saw its command die, or this machine started, or else now."""
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted if booted >= span.start else time.time()


def _end(path: Path, end: float) -> None:
    path.rename(path.with_name(path.name.replace("live", str(end))))
