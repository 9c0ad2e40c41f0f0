"""Taking one author's change back out of a file that others may have changed since."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from patiencediff import PatienceSequenceMatcher

from policy.errors import SlotfsError
from policy.history.steps import Span
from policy.text import count

Clash = tuple[bytes, bytes, bytes]
"""Lines that both sides changed: as they were before the author's change, after it, and now."""
Merge = Callable[[bytes, bytes, bytes], Sequence[bytes | Clash]]
"""A three-way merge of whole lines, given the three texts in the order of a `Clash`."""


class CannotUndo(SlotfsError):
    """With the reason."""


class TakenBack(NamedTuple):
    text: bytes
    notice: str = ""


def take_back(path: str, before: bytes, after: bytes, now: bytes, merge: Merge) -> TakenBack:
    """`now` without the change from `before` to `after`. A missing file is empty. Raises CannotUndo."""
    if before == after or now == before:
        return TakenBack(now)
    if now == after:
        return TakenBack(before)
    if any(b"\0" in text for text in (before, after, now)):
        raise CannotUndo("it is not text, and has been changed since")
    if before.startswith(after) and now.startswith(_ended(before)):
        return TakenBack(now)  # What was cut off the end is back already.
    # Only in notes does a line mean something by itself, whatever file it was first written for.
    is_note = path.lower().endswith((".md", ".txt"))
    if not after and (not is_note or not _words(before).isdisjoint(_words(now))):
        raise CannotUndo("it has been written anew since")
    if (joined := _around(before, after, now)) is not None:
        return TakenBack(joined)
    if after.startswith(_ended(before)) and (before or is_note):
        return _without_lines(after, range(len(before.splitlines()), len(after.splitlines())), now)
    parts = [
        part if isinstance(part, bytes) else _around(*part)
        for part in merge(_ended(before), _ended(after), _ended(now))
    ]
    if None in parts:
        raise CannotUndo("the same lines have been changed since")
    return TakenBack(b"".join(filter(None, parts)))


def _ended(text: bytes) -> bytes:
    return text + b"\n" if text and not text.endswith(b"\n") else text


def _words(text: bytes) -> set[bytes]:
    return {line.strip() for line in text.splitlines()} - {b""}


def with_what_was_added(text: bytes, start: bytes, now: bytes) -> bytes:
    """`text`, and then what `now` has after its `start`."""
    added = now[len(start) :]
    if _ended(start) == start:
        return _ended(text) + added if added else text
    rest = re.sub(rb"\A\r?\n", b"", added)
    return (text if rest == added else _ended(text)) + rest


def _around(before: bytes, after: bytes, now: bytes) -> bytes | None:
    """If others have only added at one end of `after`: `before`, with what they added."""
    if now.startswith(after):
        return with_what_was_added(before, after, now)
    if now.endswith(b"\n" + after):
        return now[: -len(after)] + before
    return None


def take_back_appends(after: bytes, spans: Sequence[Span], now: bytes) -> TakenBack:
    """`now` without the `spans` of `after`, which the author appended in turns with others."""
    if now.startswith(after):
        return TakenBack(without_spans(now, spans))
    if b"\0" in after or b"\0" in now:
        raise CannotUndo("it is not text, and has been changed since")
    starts = [0, *accumulate(map(len, after.splitlines(keepends=True)))][:-1]
    own = {at for start, end in spans for at in range(bisect_left(starts, start), bisect_left(starts, end))}
    return _without_lines(after, own, now)


def without_spans(text: bytes, spans: Sequence[Span]) -> bytes:
    """A line break that an append began with stays if more follows, or two lines would become one."""
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        ends_line = end < len(text) and text[end - 1 : end] == b"\n" != text[start - 1 : start] and start > 0
        kept.append(b"\n" if ends_line and re.match(rb"\r?\n", text[start : start + 2]) else b"")
        position = end
    return b"".join([*kept, text[position:]])


def _without_lines(after: bytes, own: Container[int], now: bytes) -> TakenBack:
    """`now` without the lines of `after` whose indices are in `own`.

    A merge would give up where others have edited next to these lines, or have sorted them.
    """
    lines = now.splitlines(keepends=True)
    old, new = after.splitlines(), now.splitlines()
    partner = dict(_aligned(old, new))
    doomed = {at for at, origin in partner.items() if origin in own}
    added = Counter(line for at, line in enumerate(old) if at in own)
    moved = added - Counter(new[at] for at in doomed)
    surplus = Counter(line for at, line in enumerate(new) if at not in doomed) - (Counter(old) - added)
    for at in reversed(range(len(new))):
        if at not in partner and new[at].strip() and moved[new[at]] > 0 < surplus[new[at]]:
            doomed.add(at)
            moved[new[at]] -= 1
            surplus[new[at]] -= 1
    missing = sum(number for line, number in moved.items() if line.strip())
    notice = f"{count(missing, 'appended line')} had been edited or removed since" if missing else ""
    return TakenBack(b"".join(line for at, line in enumerate(lines) if at not in doomed), notice)


def _aligned(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """For each line that both have: its index in `new`, and in `old`."""
    same = next(
        (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]),
        min(len(old), len(new)),
    )
    yield from ((at, at) for at in range(same))
    for origin, at, length in PatienceSequenceMatcher(None, old[same:], new[same:]).get_matching_blocks():
        yield from ((same + at + step, same + origin + step) for step in range(length))
