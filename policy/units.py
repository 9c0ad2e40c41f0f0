"""Sizes, durations and times, as people write and read them."""

import re
from datetime import UTC, datetime

from policy.errors import UsageError

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
DAY = 86400.0

_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": DAY, "w": 7 * DAY}
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*"
_SPAN = _NUMBER + r"(ms|[smhdw])\s*"


def parse_size(text: str) -> int:
    """Bytes. `KiB` and a bare `K` are 1,024; `kB` is 1,000. Raises ValueError."""
    match = re.fullmatch(_NUMBER + "([a-z]*)", text.strip().lower())
    size = int(float(match[1]) * _BYTES.get(match[2], 0)) if match else 0
    if size <= 0:
        raise ValueError('a size above zero, such as "8KiB", "16MiB" or 8192')
    return size


def parse_budget(given: str, smallest: int) -> int:
    try:
        size = parse_size(given)
    except ValueError as expected:
        raise UsageError(f"--budget cannot be `{given}`. Write {expected}.") from None
    if size < smallest:
        raise UsageError(f"--budget {given} leaves no room for the instructions. Give at least {smallest}.")
    return size


def parse_duration(text: str) -> float:
    """Seconds, from spans such as `90d` or `1h30m`. Raises ValueError."""
    text = text.strip()
    spans = re.findall(_SPAN, text) if re.fullmatch(f"(?:{_SPAN})+", text) else []
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in spans)
    if seconds <= 0:
        raise ValueError('a duration above zero, such as "30s", "1h30m" or "90d"')
    return seconds


def show_size(size: int) -> str:
    for unit, factor in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= factor:
            return f"{size / factor:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def show_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
