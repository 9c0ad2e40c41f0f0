"""The bullets of a note, above all the dated ones that `remember` and `accept` write."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

from policy.notes.fences import not_prose

# Editors differ in the marker, and in how much space of what kind they put around it.
_DATED = re.compile(r"[-*+]\s*\((\d{4}-\d\d-\d\d)\)\s+")
_MARKER = re.compile(r"\s*[-*+](?:\s+(?=\S)(?![-*\s]*$)|(?=\(\d{4}-))")  # `* * *` is a rule.
_HEADING = re.compile(r"(#{1,6})\s|(?![-*+]\s)\S.*(?::|\*\*)\s*$")
_UNDERLINE = re.compile(r"(?:=+|-{2,})\s*$")
_LABEL_LEVEL = 7
"""Of a line such as `Web:` or `**Web**`."""
_TEMPLATE_TITLES = ("memory", "lessons")
_WRAPPED_WIDTHS = range(60, 160)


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
    section: tuple[str, ...] = ()
    """The headings that it stands under."""

    @property
    def indices(self) -> range:
        """Of its lines, from 0."""
        return range(self.line - 1, self.line - 1 + self.line_count)

    @property
    def date(self) -> str:
        return date_of(f"- {self.text}")

    @property
    def fact(self) -> str:
        return fact_of(f"- {self.text}") or ""


def bullets_in(lines: Sequence[str]) -> Iterator[Bullet]:
    if not any(map(_MARKER.match, lines)):
        return
    code, headings = not_prose(lines), headings_over(lines)
    heading, top_end, parents = 0, 0, list[Bullet]()
    for at, line in enumerate(lines):
        if at in code:
            continue
        if marker := _MARKER.match(line):
            end = _end_of_bullet(lines, at)
            top_end = max(top_end, end)
            own = takewhile(lambda below: not _MARKER.match(below), lines[at + 1 : end])
            text = " ".join(" ".join([line[marker.end() :], *own]).split())
            while parents and at not in parents[-1].indices:
                parents.pop()
            parent, section = parents[-1].line if parents else heading, section_of(lines, headings[at])
            parents.append(Bullet(at + 1, end - at, text, parent, bool(parents), section))
            yield parents[-1]
        elif line[:1].strip() and at >= top_end:
            heading = at + 1


def _end_of_bullet(lines: Sequence[str], start: int) -> int:
    end, depth = start + 1, _indent(lines[start])
    for at in range(start + 1, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= depth and not _is_wrapped(lines[at - 1], lines[at]):
                break
            end = at + 1
    return end


def _is_wrapped(above: str, line: str) -> bool:
    """Whether an editor has broken a full line in mid-sentence, without indenting the rest."""
    word = line.split()[0]
    is_full = len(above) + len(word) in _WRAPPED_WIDTHS and above.rstrip()[-1:] not in ".!?:"
    return is_full and (word[0].islower() or word.isdigit())


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))


def headings_over(lines: Sequence[str]) -> list[tuple[int, ...]]:
    """For each line, the indices of the headings that it stands under, the outermost first."""
    code, levels, current, found = not_prose(lines), dict[int, int](), tuple[int, ...](), []
    for at, line in enumerate(lines):
        if level := at not in code and _level_of(line, "".join(lines[at + 1 : at + 2])):
            levels = {above: its for above, its in levels.items() if its < level}
            found.append(tuple(levels))
            levels[at] = level
            current = tuple(levels)
        else:
            found.append(current)
    return found


def _level_of(line: str, below: str) -> int:
    """0 if the line is no heading."""
    if line[:1].isalnum() and _UNDERLINE.match(below):
        return 1 if below[0] == "=" else 2
    heading = _HEADING.match(line)
    return (len(heading[1] or "") or _LABEL_LEVEL) if heading else 0


def section_of(lines: Sequence[str], headings: Sequence[int]) -> tuple[str, ...]:
    """The `headings` among `lines`, in a form that compares between files."""
    names = (" ".join(lines[at].casefold().split()).strip("#*: ") for at in headings)
    return tuple(name for name in names if name not in _TEMPLATE_TITLES)


def meaning_of(bullet: Bullet, lines: Sequence[str], file: object) -> tuple[object, ...]:
    """Alike for equal bullets. One that is undated or nested equals only others of its own list."""
    place = bullet.section if bullet.date and not bullet.is_nested else (file, bullet.parent_line)
    below = dropwhile(lambda line: not _MARKER.match(line), lines[bullet.line : bullet.indices.stop])
    return place, bullet.fact, *" ".join(below).split()


def date_of(line: str) -> str:
    """The date of a dated bullet, and empty for any other line."""
    match = _DATED.match(line)
    return match[1] if match else ""


def statement_of(line: str) -> str:
    """What any line says, be it a bullet or not."""
    return fact_of(line.strip()) or line.strip()


def fact_of(line: str) -> str | None:
    """A bullet's text without its marker, date and extra spaces. None if the line is no bullet."""
    marker = _DATED.match(line) or (line[:1].strip() and _MARKER.match(line))
    return " ".join(line[marker.end() :].split()) if marker else None
