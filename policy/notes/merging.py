"""Merging two sides' changes to a text by lines. Nothing is lost, and nothing that was taken out returns."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from patiencediff import PatienceSequenceMatcher

from policy.edits import ended
from policy.text import without_bom

_BULLET = re.compile(rb"[-*+]\s")
_DATED = re.compile(rb"[-*+]\s*\(\d{4}-\d\d-\d\d\)")
_MOST_CONFLICTS, _MOST_COMPARED, _LONGEST_COMPARED = 20, 50, 500


class Merged(NamedTuple):
    text: bytes
    conflicts: list[tuple[bytes, bytes]]
    """Our wording and theirs, of each line that both have rewritten. The text has both."""


class _Side(NamedTuple):
    """By the index of a line of the base: what it is now, if it is kept, and what is new before it."""

    kept: dict[int, bytes]
    added: dict[int, list[bytes]]


def _lines(text: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", without_bom(text))


def _key(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def counted_lines(text: bytes) -> Counter[bytes]:
    """Without their ends, and without blank ones."""
    return Counter(_key(line) for line in _lines(text) if line.strip())


def without_lines(text: bytes, unwanted: Collection[bytes]) -> bytes:
    return _joined([line for line in _lines(text) if _key(line) not in unwanted], text) if unwanted else text


def _joined(lines: Sequence[bytes], like: bytes) -> bytes:
    """With a byte order mark if `like` has one."""
    return b"".join([like.removesuffix(without_bom(like)), *map(ended, lines[:-1]), *lines[-1:]])


def _compared(base: Sequence[bytes], new: Sequence[bytes]) -> _Side:
    side, at, new_at = _Side({}, {}), 0, 0
    matcher = PatienceSequenceMatcher(None, list(map(_key, base)), list(map(_key, new)))
    for start, new_start, length in matcher.get_matching_blocks():
        side.added.setdefault(at, []).extend(new[new_at:new_start])
        at, new_at = start + length, new_start + length
        side.kept.update(zip(range(start, at), new[new_start:new_at], strict=True))
    return side


def partly_changed(old: bytes, new: bytes, is_changed: Callable[[bytes], bool]) -> bytes:
    """`old`, with only those lines added and removed on the way to `new` that `is_changed` picks."""
    base = _lines(old)
    side, lines = _compared(base, _lines(new)), []
    for at in range(len(base) + 1):
        lines += [line for line in side.added.get(at, ()) if is_changed(_key(line))]
        lines += [line for line in base[at : at + 1] if at in side.kept or not is_changed(_key(line))]
    return _joined(lines, old)


def merge(base: bytes, ours: bytes, theirs: bytes) -> Merged:
    """Where both have added at one place, their lines come first."""
    if ours == base or theirs in (base, ours):
        return Merged(theirs if ours == base else ours, [])
    old = _lines(base)
    us, them = _compared(old, _lines(ours)), _compared(old, _lines(theirs))
    lines, added = list[bytes](), list[int]()
    for at in range(len(old) + 1):
        for line in _both(them.added.get(at, []), us.added.get(at, [])):
            added.append(len(lines))
            lines.append(line)
        if at in us.kept and at in them.kept:
            lines.append(them.kept[at] if us.kept[at] == old[at] else us.kept[at])
    # A line that one side has moved and the other removed, or that both have added, is there too often.
    before, our_count, their_count = map(counted_lines, (base, ours, theirs))
    present = Counter(map(_key, lines))
    for at in reversed(added):
        if (key := _key(lines[at])).strip() and present[key] > _due(
            key, before[key], our_count[key], their_count[key]
        ):
            present[key] -= 1
            lines[at] = b""
    return Merged(_joined(lines, ours), list(_conflicts(before, our_count, their_count)))


def _due(line: bytes, before: int, ours: int, theirs: int) -> int:
    """How often the merged text may have a line that the three texts have so often."""
    if ours < before > theirs:
        return min(ours, theirs)
    return max(ours, theirs) if ours > before < theirs and _DATED.match(line) else ours + theirs - before


def _both(first: list[bytes], second: list[bytes]) -> list[bytes]:
    """Two additions at one place. Lists, and two versions of one text, are woven together."""
    if not (first and second):
        return first or second
    one, other = (
        {_key(line) for line in side if re.search(rb"[\w\x80-\xff]", line)} for side in (first, second)
    )
    if all(map(_BULLET.match, one | other)) or 2 * len(one & other) > min(len(one), len(other)):
        side = _compared(second, first)
        return [
            line for at in range(len(second) + 1) for line in (*side.added.get(at, ()), *second[at : at + 1])
        ]
    shared = 0  # A heading that both start with is needed once. The start of a code block is needed twice.
    for at, (a, b) in enumerate(zip(first, second, strict=False)):
        if _key(a) != _key(b) or a.lstrip().startswith((b"```", b"~~~")) or _BULLET.match(a):
            break
        shared = at + 1
    return first + second[shared:]


def _conflicts(
    before: Counter[bytes], ours: Counter[bytes], theirs: Counter[bytes]
) -> Iterator[tuple[bytes, bytes]]:
    """A correction goes to the end of its note, so a new wording is known by its words and not its place."""
    news = [
        list(side.keys() - before.keys() - other.keys()) for side, other in ((ours, theirs), (theirs, ours))
    ]
    replaced = [line for line in before if line not in ours and line not in theirs]
    for line in replaced[:_MOST_CONFLICTS] if all(news) else ():
        yield _closest(line, news[0]), _closest(line, news[1])


def _closest(line: bytes, others: list[bytes]) -> bytes:
    starts = {other[:_LONGEST_COMPARED]: other for other in sorted(others)[:_MOST_COMPARED]}
    return starts[get_close_matches(line[:_LONGEST_COMPARED], list(starts), 1, 0)[0]]
