"""Giving equal bullets once."""

from collections.abc import Sequence
from typing import NamedTuple

from fsmount.context.slot_context import Note
from fsmount.notes.bullets import Bullet, bullets_in, meaning_of
from policy.names import LESSONS_FILE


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
