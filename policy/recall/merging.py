"""One order for the lines of notes and of conversations.

Notes are ranked as if there were no conversations, since somebody chose to keep them. A conversation's line
comes before them only if it holds clearly more of the query than any note's line.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from policy.recall.ranking import Census, Ranking, Unit, rarity

_CLEARLY_MORE = 1.5
_AMONG_NOTES = 0.2
"""The share of the best note's score that the best other line of a conversation gets."""
_SAME_SUBJECT = 0.8
"""Lines that hold the same terms, and this much of the query, are taken to speak of the same thing."""


def weights_of(census: Census) -> list[float]:
    """What each term counts in a query. Their sum is 1."""
    rarities = [rarity(holders, census.notes) for holders in census.holders]
    return [one / sum(rarities) for one in rarities]


def coverage(held: Mapping[int, float], weights: Sequence[float]) -> float:
    return sum(weights[term] * strength for term, strength in held.items())


def merged(notes: Ranking, said: Ranking, census: Census) -> Ranking:
    weights, top = weights_of(census), max(notes.scores.values(), default=0)
    best_note = max((coverage(held, weights) for held in notes.held.values()), default=0)
    scores, held = dict(notes.scores), dict(notes.held)
    top_said = max(said.scores.values(), default=0)
    for unit, score in _latest_first(said, weights).items():
        own, terms = unit._replace(note=unit.note + len(notes.notes)), said.held.get(unit, {})
        is_ahead = not top or coverage(terms, weights) > _CLEARLY_MORE * best_note
        scores[own], held[own] = top + score if is_ahead else top * _AMONG_NOTES * score / top_said, terms
    return Ranking([*notes.notes, *said.notes], scores, held)


def _latest_first(said: Ranking, weights: Sequence[float]) -> dict[Unit, float]:
    """Lines on the same subject trade their scores, so that the later has the higher."""
    subjects: dict[frozenset[int], list[Unit]] = defaultdict(list)
    for unit, held in said.held.items():
        if unit in said.scores and coverage(held, weights) >= _SAME_SUBJECT:
            subjects[frozenset(held)].append(unit)

    def age(unit: Unit) -> tuple[float, int, int]:
        note = said.notes[unit.note]
        return note.turns[unit.line].time, note.changed_ns, note.turns[unit.line].line

    scores = dict(said.scores)
    for units in subjects.values():
        ordered = sorted(said.scores[unit] for unit in units)
        scores |= {unit: ordered[at] + at * 1e-4 for at, unit in enumerate(sorted(units, key=age))}
    return scores
