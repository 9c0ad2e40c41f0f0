"""From the notes that the engine has picked to the best lines in them.

A line counts for the query's terms in it, less so for those near it and in its heading, and for how well
its whole note matches. Rare terms count for more, as in BM25.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fsmount.conversations.pages import Part, Turn
from fsmount.notes.bullets import date_of
from fsmount.recall.forms import Term
from policy.addresses import SlotPath

# What a term counts by its distance in lines. An answer follows its question more often than not.
_NEARNESS = {0: 1.0, 1: 0.5, -1: 0.35, 2: 0.25, -2: 0.15}
_IN_HEADING = 0.4
LOOSE_SHARE = 0.5
"""What a word counts that is only like the query's."""
_SATURATION = 0.7
_NOTE_SHARE = 0.5


class Candidate(NamedTuple):
    place: SlotPath
    lines: Sequence[str]
    changed_ns: int
    name: str
    turns: Sequence[Turn] = ()
    """Only for a part of a conversation: who said each of its `lines`, when, and where in the page."""
    part: Part = Part()
    """Of a long note."""


class Unit(NamedTuple):
    """A line that is not blank; or, as line -1, a note's name and description."""

    note: int
    line: int


class CorpusStats(NamedTuple):
    """Of all notes, not only the candidates. Among those, a rare term would look common."""

    notes: int
    holders: Sequence[int]
    """For each term, how many notes hold it."""
    terms: Sequence[Term]

    def joined(self, other: "CorpusStats") -> "CorpusStats":
        holders = list(map(operator.add, self.holders, other.holders))
        return CorpusStats(self.notes + other.notes, holders, list(map(Term.joined, self.terms, other.terms)))


class Ranking(NamedTuple):
    notes: Sequence[Candidate]
    scores: dict[Unit, float]
    held: dict[Unit, dict[int, float]]
    """For each line that holds terms, their indices, and how much each counts."""


def units_of(notes: Sequence[Candidate]) -> list[Unit]:
    return [
        Unit(number, at)
        for number, note in enumerate(notes)
        for at in (-1, *(at for at, line in enumerate(note.lines) if line.strip()))
    ]


def rank(
    notes: Sequence[Candidate],
    units: Sequence[Unit],
    matches: Sequence[Mapping[int, float]],
    stats: CorpusStats,
) -> Ranking:
    """`matches` has, for each term, the indices of the `units` that hold it, and how much each counts."""
    # A term counts for the lines near it in its group. A name or a dated bullet is a group by itself.
    groups = [
        unit if unit.line < 0 or date_of(notes[unit.note].lines[unit.line]) else unit.note for unit in units
    ]
    held: dict[Unit, dict[int, float]] = {}
    needed = _half_saturations(notes)
    sections = dict(_sections(notes, units))
    scores: dict[int, float] = defaultdict(float)
    note_scores: dict[int, float] = defaultdict(float)
    for term, (holders, in_all) in enumerate(zip(matches, stats.holders, strict=True)):
        if not holders:
            continue
        presence: dict[int, float] = defaultdict(float)
        counts: dict[int, float] = defaultdict(float)
        for holder, strength in holders.items():
            unit = units[holder]
            held.setdefault(unit, {})[term] = strength
            counts[unit.note] += strength * (3 if unit.line < 0 else 1)
            for distance, share in _NEARNESS.items():
                if 0 <= (near := holder + distance) < len(units) and groups[near] == groups[holder]:
                    presence[near] += strength * share
            for below in sections.get(holder, ()):
                presence[below] += strength * _IN_HEADING
        in_all = max(in_all, len(counts))
        weight = rarity(len(holders) * in_all / len(counts), len(units) * stats.notes / len(notes))
        for index, amount in presence.items():
            scores[index] += weight * amount / (amount + _SATURATION)
        for note, count in counts.items():
            note_scores[note] += rarity(in_all, stats.notes) * count / (count + needed[note])
    return Ranking(notes, _by_line(units, scores, note_scores) if scores else {}, held)


def _by_line(
    units: Sequence[Unit], scores: Mapping[int, float], note_scores: Mapping[int, float]
) -> dict[Unit, float]:
    """Each line's own score, with a share of its note's."""
    bonus = _NOTE_SHARE * max(scores.values()) / max(note_scores.values())
    ranked: dict[Unit, float] = {}
    for index, score in scores.items():
        unit = units[index]
        if unit.line < 0 and index + 1 < len(units) and units[index + 1].note == unit.note:
            unit = units[index + 1]  # A note that is found by its name is shown by its first line.
        if unit.line >= 0:
            ranked[unit] = max(ranked.get(unit, 0), score + bonus * note_scores[unit.note])
    return ranked


def _half_saturations(notes: Sequence[Candidate]) -> list[float]:
    """How often each note has to hold a term to get half its weight. As in BM25, a long one needs more."""
    sizes = [sum(map(len, note.lines)) for note in notes]
    total = sum(sizes) or 1
    return [1.2 * (0.25 + 0.75 * size * len(sizes) / total) for size in sizes]


def rarity(holders: float, total: float) -> float:
    return math.log(1 + (max(total - holders, 0) + 0.5) / (holders + 0.5))


def _sections(notes: Sequence[Candidate], units: Sequence[Unit]) -> Iterator[tuple[int, range]]:
    """Each heading, and each note's name, with the units that it stands over."""
    open_ones: list[tuple[int, int]] = []
    for index, unit in enumerate([*units, Unit(0, -1)]):
        line = notes[unit.note].lines[unit.line] if unit.line >= 0 else ""
        level = len(line) - len(line.lstrip("#"))
        if unit.line < 0 or (level and line[level : level + 1] == " "):
            while open_ones and open_ones[-1][1] >= level:
                start, _ = open_ones.pop()
                yield start, range(start + 1, index)
            open_ones.append((index, level))
