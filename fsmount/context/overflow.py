"""The part of a context that a hook has no room for. It comes with the next prompts, lessons first.

Only digests wait, and the lines are taken from the context as it is then. So what has been forgotten or
redacted in between is not given.
"""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from fsmount.context.rendering import LESSONS_HEADING
from fsmount.notes.bullets import headings_over
from policy.text import printable

_LEAD = "- These lines had no room earlier. Where two dated bullets disagree, the newer one holds.\n"
_LONGEST_PIECE = 1500
"""In characters, so that any piece fits a hook."""
_LONGEST_HEADING = 80


class _Line(NamedTuple):
    text: str
    section: str
    """The context's own heading."""
    headings: tuple[str, ...]
    """Those of its note."""
    digest: int


def overflow_of(whole: str, given: str) -> list[int]:
    """The digests of the lines of `whole` that the shorter context `given` lacks."""
    if whole == given:
        return []
    lines = list(_lines_of(whole))
    all_lines, given_lines = (
        [(line.section, line.text) for line in side] for side in (lines, _lines_of(given))
    )
    blocks = SequenceMatcher(None, all_lines, given_lines).get_matching_blocks()
    had = {at for start, _, size in blocks for at in range(start, start + size)}
    return [line.digest for at, line in enumerate(lines) if at not in had]


def continuation(
    mission: str, whole: str, waiting: Sequence[int], budget: int, passages: str = ""
) -> tuple[str, list[int]]:
    """The `waiting` lines that fit, and the digests of the rest.

    The `passages` go with the same prompt. Only lessons may take their room, or repeat their lines.
    """
    wanted, parts = set(waiting), [f"# Memory of mission {printable(mission)}, continued\n\n{_LEAD}"]
    reserve, recalled = len(passages.encode()) + 1, set(passages.split("\n"))
    lines = sorted((line for line in _lines_of(whole) if line.digest in wanted), key=_is_no_lesson)
    lines = [line for line in lines if not (line.text in recalled and _is_no_lesson(line))]
    size, section, shown, rest = len(parts[0].encode()), "", tuple[str, ...](), list[int]()
    for at, line in enumerate(lines):
        start = "" if line.section == section else f"\n{line.section}\n\n"
        is_placed = not start and shown[: len(line.headings)] == line.headings
        headings = "" if is_placed else "".join(f"{one[:_LONGEST_HEADING]}\n" for one in line.headings)
        size += len((part := f"{start}{headings}{line.text}\n").encode())
        if size > budget - reserve * _is_no_lesson(line) and at:
            rest = [line.digest for line in lines[at:]]
            break
        parts.append(part)
        section, shown = line.section, (*line.headings, line.text)
    return "".join(parts) if lines else "", rest


def _is_no_lesson(line: _Line) -> bool:
    return not line.section.startswith(f"## {LESSONS_HEADING}: ")


def _lines_of(context: str) -> Iterator[_Line]:
    """Below the instructions, and without the blank ones."""
    for block in context.split("\n## ")[1:]:
        title, *lines = block.split("\n")
        seen = Counter[str]()
        quoted = [line[2:] if line.startswith("> ") else "" for line in lines]
        for line, above in zip(lines, headings_over(quoted), strict=True):
            for start in range(0, len(line) if line != ">" else 0, _LONGEST_PIECE):
                piece = ("> " if start else "") + line[start : start + _LONGEST_PIECE]
                seen[piece] += 1
                digest = zlib.crc32(f"{title}\n{seen[piece]}\n{piece}".encode())
                yield _Line(piece, f"## {title}", tuple(lines[at] for at in above), digest)
