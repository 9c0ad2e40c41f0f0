"""Which lines of notes bear on a prompt enough to be given unasked. For most prompts, none does.

A search always has a best hit. Here a line also has to hold much of what is particular to the prompt.
"""

import re
from collections.abc import Mapping, Sequence

from fsmount.notes.bullets import date_of, statement_of
from fsmount.notes.terms import terms_of
from fsmount.recall.hits import Hit, Recalled
from fsmount.recall.ranking import CorpusStats, Ranking, Unit, rarity
from fsmount.recall.selection import Selection
from fsmount.recall.wording import is_everyday
from policy.addresses import SlotPath
from policy.units import show_time

PROMPT_BUDGET = 1500
_MOST_HITS = 5
_EVERYDAY_SHARE = 0.3
_UNKNOWN_SHARE = 0.7
"""What a word counts that no note holds."""
_IMAGINED_NOTES = 10
"""Added to the real ones, so that among a few no word looks common."""
_BESIDE_THE_BEST = 0.5
_IN_NEIGHBOUR = 0.5
_LEAST_COVERAGE = 0.45
_MOST_TERMS = 6
"""A line has to cover its share of this many of a long prompt's words, and not of all."""


def terms_in(prompt: str) -> list[str]:
    """None if it has only everyday words, or is a command of the program's."""
    terms = terms_of(prompt)
    return [] if all(map(is_everyday, terms)) or re.fullmatch(r"/[\w:-]+\s*", prompt) else terms


def relevant_lines(ranking: Ranking, stats: CorpusStats, terms: Sequence[str]) -> dict[Unit, float]:
    """The lines that hold enough of the prompt, each with how many times enough."""
    is_particular = [not is_everyday(term) for term in terms]
    weights = [
        rarity(max(held, 1), stats.notes + _IMAGINED_NOTES)
        * (1 if held else _UNKNOWN_SHARE)
        * (1 if own else _EVERYDAY_SHARE)
        for held, own in zip(stats.holders, is_particular, strict=True)
    ]
    needed, found = _LEAST_COVERAGE * sum(sorted(weights)[-_MOST_TERMS:]), {}
    for unit in ranking.scores.keys() & ranking.held.keys():
        note, held = ranking.notes[unit.note], ranking.held[unit]
        for line in () if date_of(note.lines[unit.line]) else (-1, unit.line - 1, unit.line + 1):
            held = dict.fromkeys(ranking.held.get(Unit(unit.note, line), ()), _IN_NEIGHBOUR) | held
        if sum(is_particular[term] for term in held) >= 2 or len(held) == len(terms):
            found[unit] = sum(weights[term] * share for term, share in held.items()) / needed
    return found if max(found.values(), default=0) >= 1 else {}


def choose(ranking: Ranking, found: Mapping[Unit, float]) -> list[Hit]:
    """Of the relevant lines that are `found` to be news. Weaker ones only go with one that is enough."""
    if max(found.values(), default=0) < 1:
        return []
    scores, seen = {}, set()
    for unit in sorted(found, key=ranking.scores.__getitem__, reverse=True):
        fact = statement_of(line := ranking.notes[unit.note].lines[unit.line])
        # The selection knows which dated bullets are equal.
        if found[unit] >= _BESIDE_THE_BEST and (date_of(line) or fact not in seen):
            scores[unit] = ranking.scores[unit]
            seen.add(fact)
    days = {note.place: show_time(note.changed_ns / 1e9)[:10] for note in ranking.notes}
    hits = Selection(ranking.notes, _MOST_HITS, PROMPT_BUDGET, Recalled([])).choose(scores).hits
    return [h._replace(date=date_of(h.text) or days[SlotPath(h.slot, h.path)]) for h in hits]
