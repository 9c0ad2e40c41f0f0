"""The dated bullets that `remember` and `accept` write."""

import re

_DATED = re.compile(r"[-*] \((\d{4}-\d\d-\d\d)\) ")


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
