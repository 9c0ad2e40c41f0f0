"""Which earlier conversations are on a prompt's matter. For most prompts, none is.

Some page always matches best. It counts only if it stands out from the others, which show how much of the
prompt a page holds by chance.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fsmount.conversations.pages import Part
from fsmount.notes.terms import (
    english_stems,
    folded,
    gist_of,
    names_in,
    plain_terms_in,
    terms_of,
    without_names,
)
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
_BACKGROUND_RANK, _MOST_RANKED = 5, 8
_STRONG_PART, _MOST_OF_IT = 0.7, 0.5
_HOST = re.compile(r"\w+://[^/\s]*|\.(?:com|org|net)\b")
"""Links on any matter share these."""


class Word(NamedTuple):
    sought: str
    typed: str
    weight: float
    """Before its rarity is known."""


class Subject:
    """A prompt's terms, and what each counts. A plain word that only one page has counts 1."""

    def __init__(
        self, prompt: str, words: Sequence[Word], terms: Sequence[Term], weights: Sequence[float]
    ) -> None:
        self.prompt, self.words, self.weights, self.gist = prompt, words, weights, gist_of(prompt)
        self.scale = math.sqrt(math.hypot(*weights))
        """A long prompt shares more words by chance, so it needs more of them for the same `mass`."""
        forms = {form: at for at, term in enumerate(terms) for form in term.sure}
        self._phrases = {f" {form} ": at for form, at in forms.items() if " " in form}
        self._stems = dict(zip(english_stems(forms), forms.values(), strict=True))
        self._starts = {stem[:2] for stem in self._stems}

    def held_by(self, texts: Sequence[str]) -> list[set[int]]:
        """The indices of the terms in each."""
        words = list(map(plain_terms_in, texts))
        known = [word for word in set[str]().union(*words) if word[:2] in self._starts]
        stems = zip(known, english_stems(known), strict=True)
        terms = {word: self._stems[stem] for word, stem in stems if stem in self._stems}
        return [
            {terms[word] for word in terms.keys() & own}
            | {at for phrase, at in self._phrases.items() if phrase in text}
            for own, text in ((own, f" {' '.join(own)} ") for own in words)
        ]

    def mass(self, held: set[int]) -> float:
        return sum(self.weights[term] for term in held) / self.scale

    def mass_in(self, text: str) -> float:
        return self.mass(self.held_by([text])[0])

    def has_name(self, held: set[int]) -> bool:
        """Whether one of them is a name that few pages have."""
        return any(self.words[term].weight == _NAME and self.weights[term] > 1 for term in held)

    def is_telling(self, held: set[int]) -> bool:
        """Two plain words are in many a conversation by chance, unless they are most of the prompt."""
        return len(held) > 2 or (len(held) == 2 and (self.has_name(held) or self.share(held) > _MOST_OF_IT))

    def share(self, held: set[int]) -> float:
        return sum(self.weights[term] for term in held) / sum(self.weights)

    def focus(self, held: set[int]) -> float:
        """Within one conversation, it is the rarest terms that say where the matter is."""
        return sum(self.weights[term] ** 2 for term in held)

    def spelled(self, held: set[int]) -> list[str]:
        """The names among them as the prompt has them, or else the words. The rarest come first."""
        words = [self.words[term] for term in sorted(held, key=lambda term: -self.weights[term])]
        return [word.typed for word in words if word.weight == _NAME] or [word.typed for word in words]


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
        """How far each page stands out from the others, and from the score of our `own`."""
        weights, imagined = self.subject.weights, _IMAGINED_PAGES / (_IMAGINED_PAGES + self.pages)
        chance = [_BY_CHANCE * best.parts[0].size * sum(weights) * imagined for best in self.ranked[:1]]
        background = max([own, *chance, *(match.score for match in self.ranked[_BACKGROUND_RANK - 1 :])])
        return [(match, (match.score - background) / self.subject.scale) for match in self.ranked]


def words_in(prompt: str) -> list[Word]:
    """Those that are particular to it. A name is sought as a phrase, and so is found inside longer ones."""
    prompt = _HOST.sub(" ", prompt)
    plain, names = set(plain_terms_in(without_names(prompt))), names_in(prompt)
    quoted = {word for typed in names.values() if " " in typed for word in plain_terms_in(typed)}
    joined = {"".join(plain_terms_in(word)) for word in prompt.split()} - plain
    joined |= {name.replace(" ", "") for name in names}
    words = [
        one for one in terms_of(prompt, None) if one not in joined and (one in quoted or not is_everyday(one))
    ]
    return [
        *(Word(word, word, 1 if folded(word) in plain else _PART_OF_NAME) for word in words[:_MOST_WORDS]),
        *(Word(name, names[name], _NAME) for name in list(names)[:_MOST_NAMES]),
    ]


def matches_in(index: Index, prompt: str) -> Matches:
    words = words_in(prompt)
    pages, occurrences = index.occurrences([word.sought for word in words])
    weights, total = list[float](), pages + _IMAGINED_PAGES
    scores, held, files = defaultdict[int, float](float), defaultdict[int, set[int]](set), dict[int, bytes]()
    for term, ((_, _, weight), (_, holders, parts)) in enumerate(zip(words, occurrences, strict=True)):
        weight *= rarity(max(holders, 1), total) / rarity(1, total)
        weights.append(weight if holders or weight == _NAME else weight * _UNKNOWN)
        for file, part, strength in parts:
            scores[part] += weight * strength
            held[part].add(term)
            files[part] = file
    best: dict[bytes, list[int]] = {}
    for score, part in sorted(zip(scores.values(), scores, strict=True), reverse=True):
        if (file := files[part]) not in best and len(best) < _MOST_RANKED:
            best[file] = [part]
        elif file in best and score >= _STRONG_PART * scores[best[file][0]]:
            best[file].append(part)
    places, ranked = index.parts([part for ids in best.values() for part in ids]), []
    for ids in best.values():
        paths, strong, times = zip(*map(places.__getitem__, ids), strict=True)
        ranked.append(Match(paths[0], scores[ids[0]], strong, times[0], held[ids[0]]))
    return Matches(Subject(prompt, words, [one.term for one in occurrences], weights), ranked, pages)
