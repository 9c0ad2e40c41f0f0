"""Finding credentials in text, and masking them. Nothing is verified with its provider."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from policy.notes import passwords
from policy.notes.credentials import BY_CONTEXT, FORMATS

_PATTERNS = FORMATS | BY_CONTEXT | {passwords.KIND: passwords.CUE}
_KINDS = list(_PATTERNS)
_MARKED = re.compile(rb"slotfs:allow|gitleaks:allow|pragma: allowlist secret")
# What documentation and scripts put where a secret would be.
_STAND_IN = re.compile(
    rb"EXAMPLE|REDACTED|[xX]{8}|-your-|\A(?i:your[_-])|\A(?:/[a-z]+){3}|\A(?:[A-Z]+(?:_[A-Z]+)+|"
    rb"\$[A-Z_a-z]\w*|\$[{(].*|\{.*\}|\[.*\]|%\w*%?|%\(.*|[*xX.]+|.{1,3}|[a-z_.]+[(\[].*"
    rb"|(?i:(?:your|my|the|db|user)?[_-]?(?:pass(?:word|wd)?|pwd?|secret|token|api[_-]?key)"
    rb"|changeme|guest|postgres|x-oauth-basic))\Z"
)
# A call, an attribute, a path, a variable, an address, a colour, or something left out.
_CODE = re.compile(
    rb"[\w.:>*-]*[(\[{]|[a-z_][a-z_0-9]*\.[A-Za-z_][\w.]*\W*\Z|[~.]*/[a-z.]+/|[%<=:]|\$[A-Za-z_]+\b|\w+://"
    rb"|#[0-9A-Fa-f]+\Z|[A-Z]+-[0-9]+\Z|.*(?:\.\.\.|\xe2\x80\xa6|\*\*\*|\$[{(]|::|%[0-9]\w[a-z]{3})"
)
_SAMPLE_WORDS = re.compile(
    rb"(?i)example|your|dummy|sample|fake|test|placeholder|123456|abc123|abcdef|passw|token|key"
)
# Such as `base64-encoded` and `prod-db-v2`.
_NAME = re.compile(rb"(?:(?:[a-z]{1,14}[0-9]{0,3}|[0-9]{1,4})[_./-])+(?:[a-z]{2,14}|v[0-9]+)")
_PIECE = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_SHORTEST, _LONGEST_JUDGED = 7, 200
_SHORTEST_REPEATED, _MOST_REPEATED = 8, 20


class Leak(NamedTuple):
    start: int
    end: int
    line: int
    kind: str
    """With its article, as in "an npm token"."""


@cache
def _engine() -> tuple[Any, Any]:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # So that bytes that are not UTF-8 match too.
    every = re2.Set.SearchSet(options)
    for pattern in _PATTERNS.values():
        every.Add(pattern.encode())
    every.Compile()
    return every, cache(lambda pattern: re2.compile(pattern.encode(), options))


def _matches(data: bytes) -> Iterator[tuple[int, int, str]]:
    """One pass says which formats are there at all, and for most notes that is the end of it."""
    every, compiled = _engine()
    for kind in (_KINDS[number] for number in every.Match(data) or ()):
        if kind == passwords.KIND:
            yield from ((start, end, kind) for start, end in _passwords_in(data))
            continue
        for match in compiled(_PATTERNS[kind]).finditer(data):
            start, end = match.span(match.lastindex)
            if _is_secret(data[start:end], kind) and not data.startswith(b"@sha256:", end):  # A pinned image.
                yield start, end, kind


def _passwords_in(data: bytes) -> Iterator[tuple[int, int]]:
    compiled, done = _engine()[1], 0
    for cue in compiled(passwords.CUE).finditer(data):
        if cue.end() <= done:
            continue
        # Its line, and the next one, into which a sentence may have been wrapped.
        first, done = data.rfind(b"\n", 0, cue.start()) + 1, _end_of_line(data, cue.end())
        lines = data[first : _end_of_line(data, done + 1)]
        for pattern in (*passwords.IN_PROSE, passwords.IN_QUOTES):
            for match in compiled(pattern).finditer(lines):
                start, end = match.span(match.lastindex)
                value = lines[start:end][:_LONGEST_JUDGED]
                if passwords.reads_as_password(value, pattern) and not (
                    _CODE.match(value) or _STAND_IN.search(value)
                ):
                    yield first + start, first + end


def _end_of_line(data: bytes, at: int) -> int:
    return data.find(b"\n", at) % (len(data) + 1)


def _is_secret(value: bytes, kind: str) -> bool:
    if kind in BY_CONTEXT and not _looks_secret(value[:_LONGEST_JUDGED].rstrip(b".:)!?")):
        return False
    return value.startswith(b"-----") or not _STAND_IN.search(value)


def _looks_secret(value: bytes) -> bool:
    """Whether it is random, or else mixes letters with digits or signs as a password does."""
    pieces = _PIECE.findall(value)
    if len(value) < _SHORTEST or _CODE.match(value) or not any(map(bytes.isalpha, pieces)):
        return False
    in_words = sum(len(piece) for piece in pieces if len(piece) > 2 and piece[1:].islower())
    if _NAME.fullmatch(value):
        return False
    if len(pieces) > max(len(value) / 4, 4) and in_words < 0.7 * len(value):
        return True
    is_mixed = re.search(rb"[0-9!@#$%^+]|[a-z]{20}|[A-Z]{20}", value)
    return bool(is_mixed) and not _SAMPLE_WORDS.search(value)


def _precedence(match: tuple[int, int, str]) -> tuple[int, bool, bool, int, str]:
    """A provider's format names a secret better than its context does."""
    start, end, kind = match
    return start, kind not in FORMATS, kind == passwords.KIND, -end, kind


def leaks_in(data: bytes) -> list[Leak]:
    """The credentials in `data`, in order. Those that overlap count as one."""
    leaks: list[Leak] = []
    line, line_end, is_marked = 0, -1, False
    for start, end, kind in sorted(_matches(data), key=_precedence):
        if start > line_end:
            line += data.count(b"\n", line_end + 1, start) + 1
            line_end = _end_of_line(data, start)
            is_marked = bool(_MARKED.search(data, data.rfind(b"\n", 0, start) + 1, line_end))
        if leaks and start < leaks[-1].end:
            leaks[-1] = leaks[-1]._replace(end=max(end, leaks[-1].end))
        elif not is_marked:
            leaks.append(Leak(start, end, line, kind))
    return leaks


def masked(data: bytes) -> bytes:
    """`data` with a notice in place of each credential. Every line keeps its number."""
    parts, position, said = [], 0, dict[bytes, None]()
    for start, end, _, kind in leaks_in(data):
        parts += [data[position:start], f"[{kind}, masked]".encode(), b"\n" * data.count(b"\n", start, end)]
        position = end
        if kind == passwords.KIND and end - start >= _SHORTEST_REPEATED and len(said) < _MOST_REPEATED:
            said[data[start:end]] = None
    data = b"".join([*parts, data[position:]])
    for password in said:  # Once it has been said, it is repeated without its sentence.
        data = data.replace(password, f"[{passwords.KIND}, masked]".encode())
    return data


def mask_for(scan_secrets: bool) -> Callable[[str], str]:
    return masked_text if scan_secrets else str


def masked_text(text: str) -> str:
    return masked(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")
