"""The words of a note or a query, as the search engine is given them. It folds case and English endings."""

import re
import unicodedata

from policy.recall.hits import LONGEST_QUERY

LARGEST_NOTE = 1024 * 1024
"""Larger files are not searched."""
_MOST_TERMS = 48

_IDENTIFIER = re.compile(
    r"(?<![^\W_])[^\W_]+(?:[_.-]+[^\W_]+)+|\b\w*[a-z0-9A-Z][A-Z][a-z]\w*|\b\w*[a-z][A-Z]\w*"
)
_MAY_HAVE_IDENTIFIER = re.compile(r"[_.-]\w|\w[A-Z]")
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])[0-9]*|[A-Z]?[^\W_A-Z]+")
_LONGEST_IDENTIFIER = 128
# With the vowel points of Hebrew and Arabic, which are mostly left out.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670]")
_STROKED = str.maketrans({"ß": "ss"} | dict(zip("łŁøØđĐ", "lLoOdD", strict=True)))
# Thai, Han, kana and hangul, which are written without spaces or with endings attached.
_UNSPACED = re.compile("[\u0e01-\u0e4e\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff]+")
_STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being between both but by can could d
    did do does doing during for from had has have he her hers him his how i if in into is it its ll m me
    might my of on or our re s shall she should so some such t than that the their them then there these
    they this those to us ve was we were what when where which while who whom whose why will with would
    you your""".split()  # noqa: SIM905
)


def searchable(text: str) -> str:
    """Without accents, with each identifier also whole and in parts, and CJK as characters and pairs."""
    if not text.isascii():
        text = _UNSPACED.sub(_in_pairs, _without_accents(text))
    words = (word for word in set(text.split()) if _MAY_HAVE_IDENTIFIER.search(word))
    found = (name for word in sorted(words) for name in _IDENTIFIER.findall(word[: 4 * _LONGEST_IDENTIFIER]))
    return " ".join([text, *map(_other_forms, found)])


def _without_accents(text: str) -> str:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFKC", bare).translate(_STROKED)


def _only_letters(text: str) -> str:
    """Outside ASCII. In many scripts, vowels are marks."""
    return "".join(c if c.isascii() or unicodedata.category(c)[0] in "LNM" else " " for c in text)


def words_of(text: str) -> list[str]:
    """In order, whatever their case and accents. Where there are no spaces, each character is one."""
    if not text.isascii():
        text = _UNSPACED.sub(lambda run: " ".join(["", *run[0], ""]), _only_letters(_without_accents(text)))
    return re.findall(r"[\w\x80-\U0010ffff]+[+#]*", text.casefold())


def gist_of(text: str) -> frozenset[str]:
    """The words by which two facts are alike."""
    words = set(words_of(text))
    return frozenset(
        word.removesuffix("s") if len(word) > 3 else word for word in words - _STOP_WORDS or words
    )


def _other_forms(identifier: str) -> str:
    """Those that the engine would not get by splitting at punctuation."""
    parts, plain = _PART.findall(identifier), re.findall(r"[^\W_]+", identifier)
    if any(len(part) == 1 or part[-1].isdigit() for part in parts):  # As `OAuth` in `OAuth2Token`.
        parts += re.findall(r"[A-Z]{1,2}[a-z]{2,}", identifier)
    return " ".join([*(["".join(plain)] if len(plain) > 1 else ()), *(p for p in parts if p not in plain)])


def _in_pairs(run: re.Match[str]) -> str:
    letters = run[0]
    return " ".join(["", *letters, *(letters[at : at + 2] for at in range(len(letters) - 1)), ""])


def terms_of(query: str) -> list[str]:
    """Any text has some, unless it has no letter or digit. None is an operator of the engine's."""
    text = searchable(query[:LONGEST_QUERY].encode(errors="replace").decode()).lower()
    words = list(dict.fromkeys(re.findall(r"[a-z0-9\x80-\U0010ffff]+", _only_letters(text))))
    # A kana by itself says as little as a stop word.
    distinctive = [
        w for w in words if w not in _STOP_WORDS and not (len(w) == 1 and "\u3040" <= w <= "\u30ff")
    ]
    return (distinctive or words)[:_MOST_TERMS]
