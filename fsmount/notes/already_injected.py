"""What a conversation has been told by our hooks."""

import contextlib
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fsmount.notes.bullets import statement_of
from fsmount.programs.known import PROGRAMS
from fsmount.runs.records import RunRecord, RunRecords
from policy.callers import Run

_MOST_INJECTED = 4000


def digest_of(line: str) -> int:
    """Alike for a line as a note has it and as it is quoted, and for a bullet whatever its date."""
    return zlib.crc32(statement_of(line.removeprefix("> ")).encode(errors="replace"))


class AlreadyInjected(NamedTuple):
    """What a conversation has from memory, as digests."""

    context: int | None = None
    lines: Sequence[int] = ()
    is_due: bool = True
    """Whether the context has to be made again, and given if it differs."""
    compactions: int = 0
    page_offset: int = 0
    """Where on its own page the part starts that the model still has."""
    overflow: Sequence[int] = ()
    """The lines of the context that the hooks have had no room for so far."""
    awaited: Sequence[str] = ()
    """The addresses of the memories that were unavailable when the context was made."""
    has_subject: bool = False
    """Whether a prompt has said what the conversation is about."""
    awaits_handoff: bool = False
    """From a start or a resume, until the first prompt after it."""
    reminded: Sequence[int] = ()
    """The passages that it and its subagents have been given at tool calls."""
    subagent: str = ""
    """Our name for the one that is at work, in a program whose hooks do not tell subagents apart."""
    handoff_stamp: int | None = None
    """Of the pages, when its start got a hand-off."""

    @classmethod
    def of(cls, record: RunRecord) -> "AlreadyInjected":
        return cls(*record.told or ())

    def after_compaction(self, compactions: int, page_offset: int) -> "AlreadyInjected":
        return AlreadyInjected(compactions=compactions, page_offset=page_offset, has_subject=self.has_subject)

    def with_lines(self, text: Iterable[str]) -> "AlreadyInjected":
        return self._replace(
            lines=list(dict.fromkeys([*self.lines, *map(digest_of, text)]))[-_MOST_INJECTED:]
        )


def note_injected(records: RunRecords, run: Run | None, texts: Iterable[str]) -> None:
    """No prompt of the run's conversation is given these lines again."""
    if run and (record := records.get(run)).program in PROGRAMS:
        lines = (line for text in texts for line in text.splitlines())
        with contextlib.suppress(OSError):  # At worst, it is told again.
            records.update(run, told=AlreadyInjected.of(record).with_lines(lines))
