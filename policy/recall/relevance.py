"""Which lines bear on a prompt enough to be given unasked. For most prompts, none does.

A search always has a best hit. Here a line also has to hold much of what is particular to the prompt.
"""

from collections.abc import Sequence

from policy.recall.ranking import Census, Ranking, Unit, rarity
from policy.recall.terms import english_stems

PROMPT_BUDGET = 1500
LONGEST_PROMPT = 2000
"""In characters. Of a longer one, the start and the end are used."""
# These say what to do, or could stand in a request to any project. A small memory cannot tell that itself.
_EVERYDAY = frozenset(
    english_stems(
        """add again ahead already another anything back bad better break broken bug build call change check
        clean code commit continue create delete done down error everything explain fail file find fine first
        fix folder function get give go good great help here instead just keep know last let like line list
        little look make many mean more move much need new next no not nothing now off ok okay old one only
        open other out over please push put read really remove rename right run same say second see seem set
        show something sorry start still stop sure take tell test thank thing think time too try two undo up
        update use very want way well work write wrong yes yet""".split()  # noqa: SIM905
    )
)
_EVERYDAY_SHARE = 0.3
_UNKNOWN_SHARE = 0.7
"""What a word counts that no note holds."""
_IN_NEIGHBOUR = 0.5
_LEAST_COVERAGE = 0.45
_MOST_TERMS = 6
"""A line has to cover its share of this many of a long prompt's words, and not of all."""


def particular(terms: Sequence[str]) -> list[bool]:
    return [
        len(term) > 1 and stem not in _EVERYDAY
        for term, stem in zip(terms, english_stems(terms), strict=True)
    ]


def bearing(ranking: Ranking, census: Census, terms: Sequence[str]) -> dict[Unit, float]:
    """The lines that bear on the prompt, with their scores."""
    is_particular = particular(terms)
    weights = [
        rarity(max(held, 1), census.notes + 10)
        * (1 if held else _UNKNOWN_SHARE)
        * (1 if own else _EVERYDAY_SHARE)
        for held, own in zip(census.holders, is_particular, strict=True)
    ]
    needed = _LEAST_COVERAGE * sum(sorted(weights)[-_MOST_TERMS:])

    def bears(unit: Unit) -> bool:
        held = dict(ranking.held.get(unit, {}))
        for step in (-1, 1) if held and ranking.notes[unit.note].turns else ():
            beside = ranking.held.get(unit._replace(line=unit.line + step), {})
            held = dict.fromkeys(beside, _IN_NEIGHBOUR) | held
        found = sum(is_particular[term] for term in held)
        is_enough = found >= 2 or (found == 1 and len(held) == len(terms))
        return is_enough and sum(weights[term] * share for term, share in held.items()) >= needed

    return ranking.scores if any(map(bears, ranking.scores)) else {}
