"""Which lines of a note are code, comments or front matter."""

import re
from collections.abc import Sequence

_FENCE = re.compile(r"\s*(?:[-*+] )?(`{3,}(?!.*`)|~{3,})")
_FRONT_MATTER = re.compile(r"---\s*?\n[\w-]+:.*\n(?:.*\n){0,200}?---")


def fenced(lines: Sequence[str]) -> set[int]:
    """The indices of fenced lines. An unclosed fence is ignored, or one stray line would hide the rest."""
    found: set[int] = set()
    start, opening = 0, ""
    for at, line in enumerate(lines):
        if match := _FENCE.match(line):
            if not opening:
                start, opening = at, match[1]
            elif match[1].startswith(opening):
                found.update(range(start, at + 1))
                opening = ""
    return found


def not_prose(lines: Sequence[str]) -> set[int]:
    """The indices of the lines of code, of front matter, and of comments that start a line."""
    found, start = fenced(lines), None
    if front := _FRONT_MATTER.match("\n".join(lines[:203])):
        found.update(range(front[0].count("\n") + 1))
    for at, line in enumerate(lines):
        if start is None and line.startswith("<!--") and at not in found:
            start = at
        if start is not None and "-->" in line:
            found.update(range(start, at + 1))
            start = None
    return found
