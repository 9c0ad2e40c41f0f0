"""Cutting a note down to size."""

from typing import NamedTuple

from policy.context.briefing import Note


class Excerpt(NamedTuple):
    first: bytes
    left_out: int
    last: bytes


def excerpt(note: Note, size: int, *, newest_only: bool) -> Excerpt:
    """At most `size` bytes: the newest lines, and unless `newest_only` a quarter from the start."""
    if note.size <= size and not note.end:
        return Excerpt(note.start, 0, b"")
    quarter = 0 if newest_only else size // 4
    first, last = _first_lines(note.start, quarter), _last_lines(note.end or note.start, size - quarter)
    return Excerpt(first, note.size - len(first) - len(last), last)


def _first_lines(data: bytes, size: int) -> bytes:
    whole = data[: data.rfind(b"\n", 0, size) + 1]
    if whole.strip():
        return whole
    end = min(size, len(data))
    while 0 < end < len(data) and size - end < 3 and _continues_character(data[end]):
        end -= 1
    return data[:end]


def _last_lines(data: bytes, size: int) -> bytes:
    start = max(len(data) - size, 0)
    line_break = data.find(b"\n", max(start - 1, 0))
    if line_break >= 0 and data[line_break + 1 :].strip():
        return data[line_break + 1 :]
    limit = min(start + 3, len(data))
    while start < limit and _continues_character(data[start]):
        start += 1
    return data[start:]


def _continues_character(byte: int) -> bool:
    return byte & 0xC0 == 0x80
