"""Cutting a note down to size."""

import re
from itertools import accumulate
from typing import NamedTuple

from fsmount.context.repeats import without_repeats
from fsmount.context.slot_context import Note
from fsmount.notes.bullets import headings_over
from policy.notes.encoding import whole_characters
from policy.text import decode

_DATED = re.compile(rb"^[ \t]*[-*+](?:[ \t]|\xc2\xa0)*\((\d{4}-\d\d-\d\d)\)", re.M)
# Splits before each line that does not merely continue the one above.
_ENTRY = re.compile(rb"^(?=\S|[ \t]+[-*+][ \t])", re.M)
_COMPARED_TIMES = 8


class Excerpt(NamedTuple):
    first: bytes
    left_out: int
    last: bytes


def excerpt(note: Note, size: int, *, newest_only: bool) -> Excerpt:
    """At most `size` bytes: the newest lines, and unless `newest_only` a quarter from the start."""
    if not note.end and len(note.start) <= size:
        return Excerpt(note.start, note.size - len(note.start), b"")
    if not note.end and (bullet := _DATED.search(note.start)):
        return _newest_bullets(note, bullet.start(), size)
    quarter = 0 if newest_only else size // 4
    first, last = _first_lines(note.start, quarter), _last_lines(note.end or note.start, size - quarter)
    return Excerpt(first, note.size - len(first) - len(last), last)


def _newest_bullets(note: Note, begins: int, size: int) -> Excerpt:
    """The preamble and the newest bullets that fit. No newer one is skipped: it may correct an older."""
    preamble, entries = note.start[:begins], _ENTRY.split(note.start[begins:])[1:]
    # What has no date is as old as the bullet above it.
    dates = list(
        accumulate(map(_DATED.match, entries), lambda date, own: own[1] if own else date, initial=b"")
    )
    first = _first_lines(preamble, max(size // 4, size - len(note.start) + len(preamble)))
    room, kept = size - len(first), set[int]()
    headings = headings_over([decode(entry).partition("\n")[0] for entry in entries])
    for at in sorted(range(len(entries)), key=lambda at: (dates[at + 1], at), reverse=True):
        new = {at, *headings[at]} - kept  # Under another heading, it would say something else.
        room -= sum(len(entries[one]) for one in new)
        if room < 0:
            if not kept:
                entries[at] = _first_lines(entries[at], size - len(first))
                kept.add(at)
            break
        kept |= new
    last = b"".join(entries[at] for at in sorted(kept))
    return Excerpt(first, note.size - len(first) - len(last), last)


def condensed(note: Note, size: int) -> Note:
    """Shrink a whole note with dated bullets to what any excerpt within `size` could show."""
    # Comparing all the bullets of a huge note would take longer than a hook has.
    first, _, last = excerpt(note, _COMPARED_TIMES * size, newest_only=False)
    whole = without_repeats([note._replace(start=first + last)], [size])[0]
    first, _, last = excerpt(whole, size, newest_only=False)
    return whole._replace(start=first + last)


def has_dated_bullets(data: bytes) -> bool:
    return _DATED.search(data) is not None


def _first_lines(data: bytes, size: int) -> bytes:
    whole = data[: data.rfind(b"\n", 0, size) + 1]
    return whole if whole.strip() else whole_characters(data[:size], 0, len(data))


def _last_lines(data: bytes, size: int) -> bytes:
    start = max(len(data) - size, 0)
    line_break = data.find(b"\n", max(start - 1, 0))
    if line_break >= 0 and data[line_break + 1 :].strip():
        return data[line_break + 1 :]
    return whole_characters(data[start:], start + 1, len(data))  # `data` may itself be the end of a file.
