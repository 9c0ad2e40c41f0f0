"""Cutting a note down to size."""

import re
from itertools import accumulate
from typing import NamedTuple

from fsmount.context.slot_context import Note
from fsmount.notes.bullets import date_of, fact_of
from policy.notes.encoding import whole_characters

_DATED = re.compile(rb"^[ \t]*[-*] \((\d{4}-\d\d-\d\d)\) ", re.M)
# Splits before each line that does not merely continue the one above.
_ENTRY = re.compile(rb"^(?=\S|[ \t]+[-*] )", re.M)


class Excerpt(NamedTuple):
    first: bytes
    left_out: int
    last: bytes


def excerpt(note: Note, size: int, *, newest_only: bool) -> Excerpt:
    """At most `size` bytes: the newest lines, and unless `newest_only` a quarter from the start."""
    if not note.end and _DATED.search(note.start):
        return _newest_bullets(note, size)
    if note.size <= size and not note.end:
        return Excerpt(note.start, 0, b"")
    quarter = 0 if newest_only else size // 4
    first, last = _first_lines(note.start, quarter), _last_lines(note.end or note.start, size - quarter)
    return Excerpt(first, note.size - len(first) - len(last), last)


def _newest_bullets(note: Note, size: int) -> Excerpt:
    """The preamble and the newest bullets that fit. No newer one is skipped: it may correct an older."""
    if len(note.start) <= size:
        return Excerpt(note.start, note.size - len(note.start), b"")
    begins = next(_DATED.finditer(note.start)).start()
    preamble, entries = note.start[:begins], _ENTRY.split(note.start[begins:])[1:]
    # What has no date is as old as the bullet above it.
    dates = list(
        accumulate(map(_DATED.match, entries), lambda date, own: own[1] if own else date, initial=b"")
    )
    first = _first_lines(preamble, max(size // 4, size - len(note.start) + len(preamble)))
    room, kept = size - len(first), list[int]()
    for at in sorted(range(len(entries)), key=lambda at: (dates[at + 1], at), reverse=True):
        if len(entries[at]) > room:
            if not kept:
                entries[at] = _first_lines(entries[at], room)
                kept.append(at)
            break
        room -= len(entries[at])
        kept.append(at)
    last = b"".join(entries[at] for at in sorted(kept))
    return Excerpt(first, note.size - len(first) - len(last), last)


def condensed(note: Note, size: int) -> Note:
    """Shrink a whole note with dated bullets to what any excerpt within `size` could show."""
    whole = without_repeats(note, set())
    first, _, last = _newest_bullets(whole, size)
    return whole._replace(start=first + last)


def has_dated_bullets(data: bytes) -> bool:
    return _DATED.search(data) is not None


def without_repeats(note: Note, given: set[str]) -> Note:
    """Keep only the newest of equal bullets, and no dated fact that is in `given`. Adds to `given`."""
    lines = note.start.decode(errors="surrogateescape").splitlines(keepends=True)
    newest: dict[tuple[int, str], int] = {}
    repeats, section = set[int](), 0
    for at, line in enumerate([] if note.end else lines):
        section += line.startswith(("#", "```"))
        fact, is_continued = fact_of(line), "".join(lines[at + 1 : at + 2])[:1] in (" ", "\t")
        if fact and not is_continued:
            # An undated one may mean something else under another heading.
            key = (-1 if date_of(line) else section), fact
            older, newest[key] = sorted([newest.get(key, at), at], key=lambda n: (date_of(lines[n]), n))
            repeats.update([older] if older != newest[key] else ())
    dated = {fact: at for (section, fact), at in newest.items() if section < 0}
    repeats.update(at for fact, at in dated.items() if fact in given)
    given.update(dated)
    start = "".join(line for at, line in enumerate(lines) if at not in repeats).encode(
        errors="surrogateescape"
    )
    return note._replace(start=start, size=note.size - len(note.start) + len(start))


def _first_lines(data: bytes, size: int) -> bytes:
    whole = data[: data.rfind(b"\n", 0, size) + 1]
    return whole if whole.strip() else whole_characters(data[:size], 0, len(data))


def _last_lines(data: bytes, size: int) -> bytes:
    start = max(len(data) - size, 0)
    line_break = data.find(b"\n", max(start - 1, 0))
    if line_break >= 0 and data[line_break + 1 :].strip():
        return data[line_break + 1 :]
    return whole_characters(data[start:], start + 1, len(data))  # `data` may itself be the end of a file.
