"""Shortening notes for the context: equal bullets come once, and a long note is cut down to size."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from fsmount.context.slot_context import Note
from fsmount.notes.bullets import Bullet, bullets_in, headings_over, meaning_of
from policy.names import LESSONS_FILE
from policy.notes.encoding import whole_characters
from policy.text import decode

_DATED = re.compile(rb"^[ \t]*[-*+](?:[ \t]|\xc2\xa0)*\((\d{4}-\d\d-\d\d)\)", re.M)
# Splits before each line that does not merely continue the one above.
_ENTRY = re.compile(rb"^(?=\S|[ \t]+[-*+][ \t])", re.M)
_COMPARED_TIMES = 8


class _Copy(NamedTuple):
    note: int
    bullet: Bullet
    meaning: object


def without_repeats(notes: Sequence[Note], limits: Sequence[int]) -> list[Note]:
    """Keep the newest of equal bullets. Of one day's, that is the last in the first note that has any.

    A note over its limit may lose its copy, so that does not stand for another note's. Nor does any other
    note's stand for a lesson, which would turn a rule into data.
    """
    texts = [note.start.decode(errors="surrogateescape").split("\n") for note in notes]
    copies = [
        _Copy(number, bullet, meaning_of(bullet, lines, number))
        for number, lines in enumerate(texts)
        for bullet in (() if notes[number].end else bullets_in(lines))
    ]
    kept: dict[object, list[int]] = {}
    repeats = [set[int]() for _ in notes]

    def stands_for(newer: int, older: int) -> bool:
        may_replace = notes[newer].path == LESSONS_FILE or notes[older].path != LESSONS_FILE
        return newer == older or (may_replace and notes[newer].size <= limits[newer])

    for number, bullet, meaning in sorted(
        copies, key=lambda copy: (copy.bullet.date, -copy.note, copy.bullet.line), reverse=True
    ):
        if any(stands_for(newer, number) for newer in kept.setdefault(meaning, [])):
            repeats[number].update(bullet.indices)
        else:
            kept[meaning].append(number)
    return list(map(_without_lines, notes, texts, repeats))


def _without_lines(note: Note, lines: Sequence[str], gone: set[int]) -> Note:
    start = "\n".join(line for at, line in enumerate(lines) if at not in gone).encode(
        errors="surrogateescape"
    )
    return note._replace(start=start, size=note.size - len(note.start) + len(start))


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
