"""The words of a note or a query, as the search engine is given them. It folds case and English endings."""

import re
import unicodedata
from collections.abc import Iterable

from Stemmer import Stemmer

LONGEST_QUERY = 8000
"""In characters. The rest of a longer one is passed over."""

LARGEST_NOTE = 64 * 1024 * 1024
"""Larger files are not searched."""
_MOST_TERMS = 48

_IDENTIFIER = re.compile(
    r"(?<![^\W_])[^\W_]+(?:[_.&-]+[^\W_]+)+|\b\w*[a-z0-9A-Z][A-Z][a-z]\w*|\b\w*[a-z][A-Z]\w*"
)
_MAY_HAVE_IDENTIFIER = re.compile(r"[_.&-]\w|\w[A-Z]")
_QUOTED = re.compile(r"""(?<!\w)([`"])(\w[\w-]*(?: [\w-]+){1,5})[?!.]?\1""")
_SIGNED = re.compile(r"(?<![^\W_])([A-Za-z]+)(\+\+?|#)(?![A-Za-z#+])")
_MAY_BE_SIGNED = re.compile(r"[+#](?<=[A-Za-z].)")
_DOTTED = re.compile(r"""\.(?<=[ `"'(*/].)([A-Za-z]{2,})""")
_SIGN_NAMES = {"+": "plus", "++": "plusplus", "#": "sharp"}
_WORD = re.compile(r"[a-z0-9\x80-\U0010ffff]+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])[0-9]*|[A-Z]?[^\W_A-Z]+")
_BETWEEN_SIGNS = re.compile(r"[^\W_]+")
_SIGNS_TO_SPACES = re.sub(rb"[^a-z0-9\x80-\xff]", b" ", bytes(range(256)).lower())
_INFLECTED = re.compile(r"\D{2,40}")
_LONGEST_WORD = 512
# With the vowel points of Hebrew and Arabic, which are mostly left out.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670]")
_STROKED = str.maketrans({"ß": "ss"} | dict(zip("łŁøØđĐ", "lLoOdD", strict=True)))
# Thai, Han, kana and hangul, which are written without spaces or with endings attached.
_UNSPACED = re.compile("[\u0e01-\u0e4e\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff]+")
STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being between both but by can could d
    did do does doing during for from had has have he her hers him his how i if in into is it its ll m me
    might my of on or our re s shall she should so some such t than that the their them then there these
    they this those to us ve was we were what when where which while who whom whose why will with would
    you your""".split()  # noqa: SIM905
)


def searchable(text: str) -> str:
    """Without accents, with signs spelled out, identifiers also whole and in parts, and CJK also in pairs."""
    if not text.isascii():
        text = _UNSPACED.sub(_in_pairs, _without_accents(text))
    if _MAY_BE_SIGNED.search(text):
        text = _SIGNED.sub(_spelled_out, text)
    if not _MAY_HAVE_IDENTIFIER.search(text):
        return text
    words = sorted(filter(_MAY_HAVE_IDENTIFIER.search, set(text.split())))
    names = " ".join(["", *(word[:_LONGEST_WORD] for word in words)])
    dotted = (f"dot{name}" for name in _DOTTED.findall(names))
    return " ".join([text, *map(_other_forms, _IDENTIFIER.findall(names)), *dotted])


def _spelled_out(signed: re.Match[str]) -> str:
    """`C#` is no kind of `C`, but `GTK+` is `GTK`."""
    name, sign = signed.groups()
    return f"{name.lower()}{_SIGN_NAMES[sign]} {name if len(name) > 1 else ''} "


def folded(word: str) -> str:
    """A word in lower case, as the engine is given it."""
    return word if word.isascii() else _without_accents(word)


def vocabulary_of(*texts: str) -> set[str]:
    """The words that may have other forms, in lower case. They keep their accents, which stemmers need."""
    words: set[bytes] = set()
    for text in texts:
        words.update(text.encode().translate(_SIGNS_TO_SPACES).split())
    plain = {word.decode() for word in words if word.isalpha()}
    foreign = unicodedata.normalize("NFKC", b" ".join(w for w in words if not w.isascii()).decode())
    plain.update(_WORD.findall(_UNSPACED.sub(" ", _only_letters(foreign.replace("İ", "i").lower()))))
    return set(filter(_INFLECTED.fullmatch, plain))


def _without_accents(text: str) -> str:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFKC", bare).translate(_STROKED)


def _only_letters(text: str) -> str:
    """Outside ASCII. In many scripts, vowels are marks."""
    return _NOT_ASCII.sub(lambda c: c[0] if unicodedata.category(c[0])[0] in "LNM" else " ", text)


def spaced(text: str) -> str:
    """Without accents or signs outside ASCII. Where there are no spaces, each character is a word."""
    if text.isascii():
        return text
    return _UNSPACED.sub(lambda run: " ".join(["", *run[0], ""]), _only_letters(_without_accents(text)))


def words_of(text: str) -> list[str]:
    """In order, whatever their case and accents."""
    return re.findall(r"[\w\x80-\U0010ffff]+[+#]*", spaced(text).casefold())


def gist_of(text: str) -> frozenset[str]:
    """The words by which two facts are alike."""
    words = set(words_of(text))
    return frozenset(english_stems(words - STOP_WORDS or words))


def likeness(one: frozenset[str], other: frozenset[str]) -> float:
    """Of two gists, from 0 to 1."""
    return 2 * len(one & other) / (len(one) + len(other) or 1)


def english_stems(words: Iterable[str]) -> list[str]:
    stems: list[str] = Stemmer("english", 0).stemWords(words)
    return stems


def _other_forms(identifier: str) -> str:
    """Those that the engine would not get by splitting at punctuation."""
    plain = _BETWEEN_SIGNS.findall(identifier)
    if identifier.islower():
        return "".join(plain)
    parts = _PART.findall(identifier)
    if any(len(part) == 1 or part[-1].isdigit() for part in parts):  # As `OAuth` in `OAuth2Token`.
        parts += re.findall(r"[A-Z]{1,2}[a-z]{2,}", identifier)
    return " ".join([*(["".join(plain)] if len(plain) > 1 else ()), *(p for p in parts if p not in plain)])


def _in_pairs(run: re.Match[str]) -> str:
    letters = run[0]
    return " ".join(["", *letters, *(letters[at : at + 2] for at in range(len(letters) - 1)), ""])


def names_in(text: str) -> dict[str, str]:
    """The identifiers, file names and short quotations in it, each by its words in lower case."""
    words = filter(_MAY_HAVE_IDENTIFIER.search, text.split())
    names = _IDENTIFIER.findall(" ".join(word[:_LONGEST_WORD] for word in words))
    # A member is the same, whatever it is reached through.
    names = [last if _IDENTIFIER.fullmatch(last := name.rpartition(".")[2]) else name for name in names]
    names += (quoted for _, quoted in _QUOTED.findall(text))
    phrases = {" ".join(plain_terms_in(name)): name for name in names if name.isascii()}
    return {words: name for words, name in phrases.items() if len(words) > 3 and re.search("[a-z]", words)}


def plain_terms_in(text: str) -> list[str]:
    """Quicker than `searchable`, since it leaves out the other forms of identifiers."""
    if not text.isascii():
        text = _UNSPACED.sub(_in_pairs, _only_letters(_without_accents(text))).lower()
    return text.encode().translate(_SIGNS_TO_SPACES).decode().split()


def without_names(text: str) -> str:
    return " ".join(word for word in text.split() if not ("/" in word or _has_identifier(word)))


def _has_identifier(word: str) -> bool:
    return bool(_MAY_HAVE_IDENTIFIER.search(word) and _IDENTIFIER.search(word[:_LONGEST_WORD]))


def terms_of(query: str, most: int | None = _MOST_TERMS) -> list[str]:
    """Any text has some, unless it has no letter or digit. None is an operator of the engine's."""
    query = query[:LONGEST_QUERY].encode(errors="replace").decode()
    words = list(dict.fromkeys(_WORD.findall(_only_letters(searchable(query).lower()))))
    # A kana by itself says as little as a stop word.
    distinctive = [
        w for w in words if w not in STOP_WORDS and not (len(w) == 1 and "\u3040" <= w <= "\u30ff")
    ]
    as_typed = {folded(word): word for word in sorted(() if query.isascii() else vocabulary_of(query))}
    return [as_typed.get(word, word) for word in (distinctive or words)[:most]]
