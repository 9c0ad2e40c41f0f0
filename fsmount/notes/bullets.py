"""The bullets of a note, above all the dated ones that `remember` and `accept` write."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from policy.notes.fences import not_prose

_DATED = re.compile(r"[-*] \((\d{4}-\d\d-\d\d)\) ")
_MARKER = re.compile(r"[ \t]*[-*+][ \t]+(?=\S)(?![-*\s]*$)")  # `* * *` is a rule.


class Bullet(NamedTuple):
    line: int
    """Counted from 1."""
    line_count: int
    """How many lines it has, with those below it that are indented further."""
    text: str
    """On one line, without its marker."""
    parent_line: int = 0
    """The line of the bullet that it belongs to, or else of the heading or text above its list."""
    is_nested: bool = False

    @property
    def date(self) -> str:
        return date_of(f"- {self.text}")

    @property
    def fact(self) -> str:
        return fact_of(f"- {self.text}") or ""


def bullets_in(lines: Sequence[str]) -> Iterator[Bullet]:
    code, heading, parents = not_prose(lines), 0, list[Bullet]()
    for at, line in enumerate(lines):
        if at in code:
            continue
        if marker := _MARKER.match(line):
            end, depth = at + 1, _indent(line)
            while end < len(lines) and lines[end].strip() and _indent(lines[end]) > depth:
                end += 1
            own = takewhile(lambda below: not _MARKER.match(below), lines[at + 1 : end])
            text = " ".join(" ".join([line[marker.end() :], *own]).split())
            while parents and parents[-1].line + parents[-1].line_count <= at + 1:
                parents.pop()
            parents.append(
                Bullet(at + 1, end - at, text, parents[-1].line if parents else heading, bool(parents))
            )
            yield parents[-1]
        elif line[:1].strip():
            heading = at + 1


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def date_of(line: str) -> str:
    """The date of a dated bullet, and empty for any other line."""
    match = _DATED.match(line)
    return match[1] if match else ""


def statement_of(line: str) -> str:
    """What any line says, be it a bullet or not."""
    return fact_of(line.strip()) or line.strip()


def fact_of(line: str) -> str | None:
    """A bullet's text without its marker, date and extra spaces. None if the line is no bullet."""
    if not line.startswith(("- ", "* ")):
        return None
    dated = _DATED.match(line)
    return " ".join(line[dated.end() if dated else 2 :].split())
