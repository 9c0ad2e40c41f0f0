"""Which earlier conversations are on a prompt's matter. For most prompts, none is.

Some page always matches best. It counts only if it stands out from the others, which show how much of the
prompt a page holds by chance.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fsmount.conversations.pages import Part
from fsmount.notes.terms import english_stems, folded, names_in, plain_terms_in, terms_of, without_names
from fsmount.recall.forms import Term
from fsmount.recall.index import Index
from fsmount.recall.ranking import rarity
from fsmount.recall.wording import is_everyday

_MOST_NAMES, _MOST_WORDS = 16, 48
_NAME, _PART_OF_NAME, _UNKNOWN = 2.0, 0.5, 0.7
"""What a term counts, where a plain word that some page has counts 1."""
_IMAGINED_PAGES = 5
"""Added to the real ones, so that among a few no word looks common."""
_BY_CHANCE = 0.45 / 6000
"""The share of a prompt that a page holds by chance, for each byte. It stands in where pages are few."""
_BACKGROUND_RANK, _MOST_RANKED = 5, 12
_STRONG_PART = 0.7
_HOST = re.compile(r"\w+://[^/\s]*|\.(?:com|org|net)\b")
"""Links on any matter share these."""


class Subject(NamedTuple):
    prompt: str
    words: Sequence[str]
    names: Mapping[str, str]
    """Those of the words that are identifiers, as they were typed."""
    terms: Sequence[Term]
    weights: Sequence[float]
    """What each of the terms counts. A plain word that only one page has counts 1."""

    def held_by(self, texts: Sequence[str]) -> list[set[int]]:
        """The indices of the terms in each."""
        forms = [(form, at) for at, term in enumerate(self.terms) for form in term.sure]
        wanted = dict(zip(english_stems([form for form, _ in forms]), (at for _, at in forms), strict=True))
        names = [(self.names[word], at) for at, word in enumerate(self.words) if word in self.names]
        words = list(map(plain_terms_in, texts))
        known = list(set[str]().union(*words))
        terms = {
            word: wanted[stem]
            for word, stem in zip(known, english_stems(known), strict=True)
            if stem in wanted
        }
        return [
            {terms[word] for word in own & terms.keys()} | {at for name, at in names if name in text}
            for text, own in zip(texts, words, strict=True)
        ]

    def share(self, held: set[int]) -> float:
        return sum(self.weights[term] for term in held) / sum(self.weights)

    def focus(self, held: set[int]) -> float:
        """Within one conversation, it is the rarest terms that say where the matter is."""
        return sum(self.weights[term] ** 2 for term in held)

    def spelled(self, held: set[int]) -> list[str]:
        """The names among them as the prompt has them, or else the words. The rarest come first."""
        words = [self.words[term] for term in sorted(held, key=lambda term: -self.weights[term])]
        return [self.names[word] for word in words if word in self.names] or words


class Match(NamedTuple):
    path: str
    score: float
    parts: Sequence[Part]
    """Those that match well, the best first."""
    time: float
    held: set[int]
    """The indices of the terms in its best part."""


class Matches(NamedTuple):
    subject: Subject
    ranked: Sequence[Match]
    """The few best pages, the best first."""
    pages: int

    def leads(self, own: float = 0) -> list[tuple[Match, float]]:
        """How far each page stands out from the others, and from the score of our `own`.

        A long prompt shares more words by chance, so it needs a higher score for the same lead.
        """
        weights, imagined = self.subject.weights, _IMAGINED_PAGES / (_IMAGINED_PAGES + self.pages)
        chance = [_BY_CHANCE * best.parts[0].size * sum(weights) * imagined for best in self.ranked[:1]]
        background = max([own, *chance, *(match.score for match in self.ranked[_BACKGROUND_RANK - 1 :])])
        scale = math.sqrt(math.hypot(*weights))
        return [(match, (match.score - background) / scale) for match in self.ranked]


def words_in(prompt: str) -> dict[str, float]:
    """Those that are particular to it, each with what it counts before its rarity is known."""
    prompt = _HOST.sub(" ", prompt)
    plain = plain_terms_in(without_names(prompt))
    words = [word for word in terms_of(prompt, None) if not is_everyday(word)][:_MOST_WORDS]
    names = dict.fromkeys(list(names_in(prompt))[:_MOST_NAMES], _NAME)
    return {word: 1.0 if folded(word) in plain else _PART_OF_NAME for word in words} | names


def matches_in(index: Index, prompt: str) -> Matches:
    words = words_in(prompt)
    pages, occurrences = index.occurrences(list(words))
    weights, total = list[float](), pages + _IMAGINED_PAGES
    scores, held, paths = defaultdict[int, float](float), defaultdict[int, set[int]](set), dict[int, str]()
    for term, (weight, (_, holders, parts)) in enumerate(zip(words.values(), occurrences, strict=True)):
        weight *= rarity(max(holders, 1), total) / rarity(1, total)
        weights.append(weight if holders or weight == _NAME else weight * _UNKNOWN)
        for path, part, strength in parts:
            scores[part] += weight * strength
            held[part].add(term)
            paths[part] = path
    best: dict[str, list[int]] = {}
    for part in sorted(scores, key=lambda part: (scores[part], part), reverse=True):
        if (path := paths[part]) not in best and len(best) < _MOST_RANKED:
            best[path] = [part]
        elif path in best and scores[part] >= _STRONG_PART * scores[best[path][0]]:
            best[path].append(part)
    places, ranked = index.parts([part for ids in best.values() for part in ids]), []
    for path, ids in best.items():
        strong, times = zip(*map(places.__getitem__, ids), strict=True)
        ranked.append(Match(path, scores[ids[0]], strong, times[0], held[ids[0]]))
    return Matches(
        Subject(prompt, list(words), names_in(prompt), [one.term for one in occurrences], weights),
        ranked,
        pages,
    )
