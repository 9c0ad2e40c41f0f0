"""Which lines of a note are code."""

import re
from collections.abc import Sequence

_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")


def fenced(lines: Sequence[str]) -> set[int]:
    """Their indices. A fence that is never closed is none, or one stray line would hide all that follows."""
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
