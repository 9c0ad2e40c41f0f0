"""The bullets of a note, above all the dated ones that `remember` and `accept` write."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_DATED = re.compile(r"[-*] \((\d{4}-\d\d-\d\d)\) ")
_MARKER = re.compile(r"[ \t]*[-*+][ \t]+(?=\S)")


class Bullet(NamedTuple):
    line: int
    """From 1."""
    length: int
    """In lines: indented ones that follow belong to it."""
    text: str
    """On one line, without its marker."""

    @property
    def fact(self) -> str:
        return fact_of(f"- {self.text}") or ""


def bullets_in(lines: Sequence[str]) -> Iterator[Bullet]:
    is_fenced = False
    for at, line in enumerate(lines):
        line = line if at else line.removeprefix("\ufeff")
        is_fenced ^= line.lstrip().startswith(("```", "~~~"))
        if not is_fenced and (marker := _MARKER.match(line)):
            end = at + 1
            while end < len(lines) and _continues(lines[end]):
                end += 1
            yield Bullet(
                at + 1, end - at, " ".join(" ".join([line[marker.end() :], *lines[at + 1 : end]]).split())
            )


def _continues(line: str) -> bool:
    is_indented = line[:1] in (" ", "\t") and line.strip()[:3] not in ("", "```", "~~~")
    return is_indented and not _MARKER.match(line)


def date_of(line: str) -> str:
    """Empty if it is no dated bullet."""
    match = _DATED.match(line)
    return match[1] if match else ""


def fact_of(line: str) -> str | None:
    """What a bullet says, alike for equal ones. None if the line is no bullet."""
    if not line.startswith(("- ", "* ")):
        return None
    dated = _DATED.match(line)
    return " ".join(line[dated.end() if dated else 2 :].split())
