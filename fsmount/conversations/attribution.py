"""Whose a transcript is. A run can write any of its program's, so the folder named in one proves nothing.

What a run cannot choose is the time at which the kernel last saw the file change.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from policy.callers import Run
from policy.names import is_within


class Span(NamedTuple):
    """A time during which a run was live."""

    run: Run
    program: str
    folder: str
    writable: Sequence[str] = ()
    """The real paths that its sandbox let it write. Empty without a sandbox, which confines nothing."""
    start: float = 0
    end: float = math.inf


class TranscriptChange(NamedTuple):
    """What is new in a transcript."""

    program: str
    path: str
    time: float
    folder: str
    mission: str | None
    """That of the folder."""
    began: float
    earlier_run: Run | None


class Verdict(NamedTuple):
    run: Run | None = None
    """The run whose conversation it is, and so whose mission's. None: the folder's mission's."""
    suspect: Run | None = None
    """A run of another mission that may have written it."""


def attribute(change: TranscriptChange, spans: Sequence[Span]) -> Verdict:
    live = [span for span in spans if span.start <= change.time <= span.end]
    writers = [span for span in live if any(is_within(change.path, path) for path in span.writable)]
    owners = [
        span
        for span in live
        if (span in writers or span.program == change.program)
        and (span.run.mission == change.mission or span.folder == change.folder)
    ]

    def likelihood(span: Span) -> tuple[bool, bool, bool, float]:
        is_earlier = span.run == change.earlier_run
        return is_earlier, span.folder == change.folder, span.start <= change.began, span.start

    if owners:
        return Verdict(max(owners, key=likelihood).run)
    return Verdict(suspect=writers[0].run if writers else None)
