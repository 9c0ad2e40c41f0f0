"""One order for the lines of notes and of conversations.

Notes are ranked as if there were no conversations, since somebody chose to keep them. A conversation's line
comes before them only if it holds clearly more of the query than any note's line.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from fsmount.notes.terms import STOP_WORDS, english_stems, gist_of, likeness, words_of
from fsmount.recall.ranking import CorpusStats, Ranking, Unit, rarity

_CLEARLY_MORE = 1.5
_AMONG_NOTES = 0.2
"""The share of the best note's score that the best other line of a conversation gets."""
_PHRASE_BONUS, _QUESTION_SHARE = 0.15, 0.9
_SAME_SUBJECT = 0.3


def _coverage(held: Mapping[int, float], weights: Sequence[float]) -> float:
    return sum(weights[term] * strength for term, strength in held.items())


def merged(notes: Ranking, said: Ranking, stats: CorpusStats, terms: Sequence[str]) -> Ranking:
    if not said.scores:
        return notes
    weights = [rarity(holders, stats.notes) for holders in stats.holders]
    top = max(notes.scores.values(), default=0)
    best_note = max((_coverage(held, weights) for held in notes.held.values()), default=0)
    scores, held = dict(notes.scores), dict(notes.held)
    ordered = _latest_first(said, _as_statements(said, terms))
    top_said = max(ordered.values())
    for unit, score in ordered.items():
        own = unit._replace(note=unit.note + len(notes.notes))
        held[own] = said.held.get(unit, {})
        is_ahead = not top or _coverage(held[own], weights) > _CLEARLY_MORE * best_note
        scores[own] = top + score if is_ahead else top * _AMONG_NOTES * score / top_said
    return Ranking([*notes.notes, *said.notes], scores, held)


def _as_statements(said: Ranking, terms: Sequence[str]) -> dict[Unit, float]:
    """Talk is loose. A line gains by having the query's words side by side, and loses by being a question."""
    phrases, scores = set(map(frozenset, pairwise(english_stems(terms)))), {}
    for unit, score in said.scores.items():
        line, shared = said.notes[unit.note].lines[unit.line], 0
        if len(said.held.get(unit, ())) > 1:
            words = english_stems([word for word in words_of(line) if word not in STOP_WORDS])
            shared = len(phrases.intersection(map(frozenset, pairwise(words))))
        scores[unit] = (
            score * (1 + _PHRASE_BONUS * min(shared, 2)) * (_QUESTION_SHARE if line.endswith("?") else 1)
        )
    return scores


def _latest_first(said: Ranking, scores: Mapping[Unit, float]) -> dict[Unit, float]:
    """Lines that hold the whole query and are like the best trade their scores: the later gets the higher."""

    def line(unit: Unit) -> str:
        return said.notes[unit.note].lines[unit.line]

    def age(unit: Unit) -> tuple[bool, float, int, int]:
        note = said.notes[unit.note]
        return not line(unit).endswith("?"), note.turns[unit.line].time, note.changed_ns, unit.line

    best = max(scores, key=scores.__getitem__)
    terms, gist = {term for held in said.held.values() for term in held}, gist_of(line(best))
    rivals = [unit for unit, held in said.held.items() if unit in scores and held.keys() >= terms]
    alike = [unit for unit in rivals if likeness(gist, gist_of(line(unit))) >= _SAME_SUBJECT]
    ordered = sorted(scores[unit] for unit in alike)
    return {**scores, **{unit: ordered[at] + at * 1e-4 for at, unit in enumerate(sorted(alike, key=age))}}
