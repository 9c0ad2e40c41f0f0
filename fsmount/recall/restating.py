"""Whether a sentence says what a bullet has said, judged by their words."""

import re
import zlib
from collections.abc import Iterable

from fsmount.notes.bullets import statement_of
from fsmount.notes.terms import english_stems, gist_of
from fsmount.recall.wording import sentences_of

Gist = frozenset[int]
"""Digests of a text's words. They are too short to give a secret away, so `redact` need not reach them."""

_FIGURE, _LONG_FIGURE = 1 << 16, 1 << 17
_LIGHT = frozenset(english_stems("use need must always now go get keep".split()))  # noqa: SIM905
_SHORT_LINE = 300
_OF_THE_FACT, _OF_THE_SENTENCE, _SAME_SUBJECT = 0.7, 0.2, 0.5
_TELLING_NUMBER = re.compile(r"(?!19|20)\d{4}|\d{5,}")


def sentences_in(line: str) -> list[str]:
    """A short line also counts whole, since a bullet may have several sentences."""
    return sentences_of(line) + [line] * (len(line) <= _SHORT_LINE)


def gist_in(line: str) -> Gist:
    words = gist_of(statement_of(line))
    return frozenset(map(_digest, words - _LIGHT or words))


def _digest(word: str) -> int:
    kind = _FIGURE * bool(re.search(r"\d", word)) | _LONG_FIGURE * bool(_TELLING_NUMBER.fullmatch(word))
    return zlib.crc32(word.encode(errors="replace")) & 0xFFFF | kind


def restates(said: Gist, fact: Gist) -> bool:
    """A fact with figures is known by those. Beside a long one, such as a port, few words are needed."""
    shared = said & fact
    if not shared or max(shared) < _FIGURE <= max(fact):
        return False
    if max(shared) >= _LONG_FIGURE and len(shared) >= min(2, len(said)):
        return True
    if len(fact) == 1:
        return said == fact
    return len(shared) >= max(2, _OF_THE_FACT * len(fact), _OF_THE_SENTENCE * len(said))


def is_upheld(said: Gist, old: Gist, present: Iterable[Gist]) -> bool:
    """Whether the `old` fact is back among the `present` lines, or what was `said` sides with one like it."""
    for line in present:
        if 2 * len(old & line) >= _SAME_SUBJECT * (len(old) + len(line)) or said <= line:
            dropped, added = old - line, line - old
            if line == old or (dropped and not said & dropped) or len(said & added) > len(said & dropped):
                return True
    return False
