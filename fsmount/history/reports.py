"""What the owner is told of the runs' work and of a line's past. Times are as `show_time` gives them."""

import posixpath
import re
import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from urllib.parse import quote

from msgspec import Struct

from fsmount.conversations.catalog import Listed
from policy.errors import UsageError
from policy.text import count, printable
from policy.units import parse_duration, show_time

_MOST_LINES = 20


class FileChange(Struct):
    path: str
    action: str
    gained: list[str]
    lost: list[str]

    def shown(self) -> Iterator[str]:
        """Of a long change, only the start."""
        for sign, lines in (("-", self.lost), ("+", self.gained)):
            yield from (f"{sign} {line}" for line in lines[:_MOST_LINES])
            yield from [f"{sign} … {count(len(lines), 'line')} in all"] * (len(lines) > _MOST_LINES)


class Provenance(Struct, kw_only=True):
    time: str
    by: str
    mission: str | None
    run: str | None
    program: str | None = None
    title: str | None = None
    conversation: str | None = None
    """Its page, as a path in the tree."""

    def describe(self, zone: tzinfo | None) -> str:
        program, title = f" ({self.program})" * bool(self.program), f": {self.title}" * bool(self.title)
        return printable(f"{local_time(self.time, zone)}, {self.by}{program}{title}")

    @property
    def undo_command(self) -> str | None:
        return self.run and f"slotfs undo --run {shlex.quote(self.run)}"


class Work(Provenance):
    changes: list[FileChange] = []


class LineEvent(Provenance):
    what: str
    version: int
    path: str
    text: str
    replaced: list[str]
    said: list[str] = []
    """The lines of the conversation that led to it."""


class Reader(Struct):
    time: str
    mission: str
    run: str
    how: str


class Trace(Struct):
    path: str
    line: int
    text: str
    history: list[LineEvent]
    """Oldest first. Empty for a line that history has not recorded yet."""
    readers: list[Reader]
    commands: list[str]


def local_time(shown: str, zone: tzinfo | None) -> str:
    """Without a `zone`, in this process's own."""
    return f"{datetime.fromisoformat(shown).astimezone(zone):%Y-%m-%d %H:%M}"


def start_of(since: str, zone: tzinfo | None) -> float:
    """The time that `--since` means."""
    try:
        if "-" not in since:
            return max(0, time.time() - parse_duration(since))
        date = datetime.fromisoformat(since)
        start = max(0, date.replace(tzinfo=date.tzinfo or zone).timestamp())
        local_time(show_time(start), zone)  # It raises for a time past the year 9999.
        return start
    except (ValueError, OverflowError):
        raise UsageError(f"--since cannot be `{since}`. Write such as 36h, 2w or 2026-11-02.") from None


def to_owner(warning: str) -> str:
    """Warnings are worded for agents, who are to ask the user."""
    return re.sub(r"Ask the user to (\w)", lambda ask: ask[1].upper(), warning).replace(
        ", and to run", ", and run"
    )


def activity_page(
    mission: str, week: Sequence[Work], waiting: Iterable[object], conversations: Sequence[Listed]
) -> str:
    """For `activity/<mission>.md`. Notes' lines are in code blocks, so none is a link or a picture."""
    parts = [f"# The last seven days of {_escaped(mission)}"]
    if inbox := "\n".join(f"- {_escaped(str(proposal))}" for proposal in waiting):
        parts += ["## Waiting for `slotfs inbox --review`", inbox]
    for work in reversed(week):
        parts += [
            f"## {_escaped(work.describe(None))}",
            *([_link(work.conversation)] if work.conversation else []),
        ]
        for change in work.changes:
            parts += [f"{_link(change.path)}, {_escaped(change.action)}"]
            parts += ["\n".join(f"    {printable(line)}" for line in change.shown())]
        parts += ["To take this back:", f"    {printable(work.undo_command)}"] if work.undo_command else []
    parts += [] if week else ["Its memory has not changed."]
    linked = {work.conversation for work in week}
    if others := [page for page in reversed(conversations) if page.path not in linked]:
        parts += ["## Other conversations" if week else "## Conversations", "\n".join(map(_listed, others))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _listed(page: Listed) -> str:
    about = ", ".join(filter(None, (page.head.program, page.head.branch)))
    ended = local_time(show_time(page.head.ended), None)
    return f"- {ended}, {_link(page.path, page.title)} ({_escaped(about)})"


def _link(path: str, text: str = "") -> str:
    return f"[{_escaped(text or path)}]({quote(posixpath.join('..', path), errors='surrogateescape')})"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_<\[\]]", r"\\\g<0>", printable(text))
