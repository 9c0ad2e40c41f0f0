"""Which words of a memory a query's word stands for: its forms, what it starts, and what it is a typo of.

No language is detected, since a bullet is too short for that. A word goes to every Snowball stemmer of its
script. Many languages share the Latin one, and the wrong one's stemmer joins unrelated words, so what those
stemmers find counts for less.
"""

import functools
import string
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from Stemmer import Stemmer, algorithms

from fsmount.notes.terms import folded

_BY_SCRIPT = {
    "ARABIC": ("arabic", "persian"),
    "ARMENIAN": ("armenian",),
    "CYRILLIC": ("russian", "serbian"),
    "DEVANAGARI": ("hindi", "nepali"),
    "GREEK": ("greek",),
    "HEBREW": ("yiddish",),
    "TAMIL": ("tamil",),
}
_LATIN = sorted(set(algorithms()).difference(["porter"], *_BY_SCRIPT.values()) | {"serbian"})
# These change a word's start or middle. For the others, the forms of a word sort next to its stem.
_RESPELLING = frozenset(("dutch", "estonian", "german", "indonesian", "irish", "sesotho")).union(
    *_BY_SCRIPT.values()
)
_SHORTEST_LIKELY, _SHORTEST_START, _SHORTEST_MISTYPED, _LONGEST = 4, 3, 4, 40
_MOST_FORMS = 40


class Term(NamedTuple):
    """The words that count as one word of a query. All are folded."""

    sure: frozenset[str]
    likely: frozenset[str] = frozenset()
    guessed: frozenset[str] = frozenset()
    """Only for a word that no note has."""
    is_found: bool = False

    @property
    def loose(self) -> frozenset[str]:
        return (self.likely | self.guessed) - self.sure

    def joined(self, other: "Term") -> "Term":
        """Of two memories. What one has found makes the other's guesses needless."""
        is_found = self.is_found or other.is_found
        guessed = frozenset() if is_found else self.guessed | other.guessed
        return Term(self.sure | other.sure, self.likely | other.likely, guessed, is_found)


@functools.cache
def _languages(letter: str) -> Sequence[str]:
    script = unicodedata.name(letter, "").partition(" ")[0]
    return _LATIN if script == "LATIN" else _BY_SCRIPT.get(script, ())


def stem_keys(words: Iterable[str]) -> Iterable[tuple[str, str]]:
    """Each stem that is not the start of its word, with that word. A vocabulary files it under both."""
    stemmers = {language: Stemmer(language, 0) for language in _RESPELLING}
    for word in words:
        stems = {stemmers[name].stemWord(word) for name in _languages(word[0]) if name in stemmers}
        yield from ((folded(stem), word) for stem in stems if not word.startswith(stem))


def forms_of(word: str, starting_with: Callable[[str], Sequence[str]]) -> Term:
    """`starting_with` gives the words that a vocabulary has filed under keys with some start."""
    plain, languages = folded(word), _languages(word[0])
    if len(word) > _LONGEST or not languages or any(map(str.isdigit, word)):
        return Term(frozenset([plain]))
    sure, likely, guessed = {plain}, set[str](), set[str]()

    @functools.cache
    def nearby(start: str) -> tuple[list[str], list[str]]:
        """Each word as it is written and folded, since either of the two may lack its accents."""
        spellings = dict.fromkeys(s for other in starting_with(start) for s in (other, folded(other)))
        return list(spellings), list(map(folded, spellings))

    for language in languages:
        stemmer = Stemmer(language, 0)
        for root in {stem for stem in stemmer.stemWords([word, plain]) if len(stem) > 1}:
            written, others = nearby(folded(root[: max(len(root) - 1, _SHORTEST_START)]))
            forms = compress(others, map(root.__eq__, stemmer.stemWords(written)))
            if languages is not _LATIN and len(root) >= _SHORTEST_START:
                sure.update(forms)
            else:
                (likely if len(root) >= _SHORTEST_LIKELY or not word.isascii() else guessed).update(forms)
    if len(plain) >= _SHORTEST_START:
        longer = {other for other in nearby(plain)[1] if other.startswith(plain)}
        (likely if len(plain) >= _SHORTEST_LIKELY else guessed).update(longer)
    return Term(_shortest(sure) | {plain}, _shortest(likely), _shortest(guessed))


def _shortest(words: Iterable[str]) -> frozenset[str]:
    return frozenset(sorted(words, key=lambda word: (len(word), word))[:_MOST_FORMS])


def one_typo_from(word: str) -> set[str]:
    """With a letter left out, added or changed, or two swapped. A number or a short word has none."""
    word = folded(word)
    if not (_SHORTEST_MISTYPED <= len(word) <= _LONGEST) or any(map(str.isdigit, word)):
        return set()
    block = ord(max(word)) & ~0x7F  # An alphabet lies within 128 code points.
    letters = string.ascii_lowercase + ("".join(map(chr, range(block, block + 128))) if block else "")
    found = set()
    for at in range(len(word) + 1):
        start, rest = word[:at], word[at:]
        found |= {start + rest[1:], start + rest[1:2] + rest[:1] + rest[2:]}
        found.update(start + letter + end for letter in letters for end in (rest, rest[1:]))
    return found - {word}
