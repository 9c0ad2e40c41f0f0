"""Finding credentials in text, and masking them. Nothing is verified with its provider."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from policy.notes.credentials import FORMATS

_MARKED = re.compile(rb"slotfs:allow|gitleaks:allow|pragma: allowlist secret")
# What documentation and scripts put where a secret would be.
_STAND_IN = re.compile(
    rb"EXAMPLE|REDACTED|[xX]{8}|-your-|\A(?:/[a-z]+){3}|\A(?:[A-Z]+(?:_[A-Z]+)+|"
    rb"\$[A-Z_a-z]\w*|\$[{(].*|\{.*\}|\[.*\]|%\w*%?|%\(.*|[*xX.]+"
    rb"|(?i:(?:your|my|the|db|user)?[_-]?(?:pass(?:word|wd)?|pwd?|secret|token|api[_-]?key)"
    rb"|changeme|guest|postgres|x-oauth-basic))\Z"
)


class Leak(NamedTuple):
    start: int
    end: int
    line: int
    kind: str
    """With its article."""


@cache
def _engine() -> tuple[Any, Any]:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # Any bytes, then.
    every = re2.Set.SearchSet(options)
    for pattern in FORMATS.values():
        every.Add(pattern.encode())
    every.Compile()
    return every, cache(lambda kind: re2.compile(FORMATS[kind].encode(), options))


def _matches(data: bytes) -> Iterator[tuple[int, int, str]]:
    """One pass says which formats are there at all, and for most notes that is the end of it."""
    (every, compiled), kinds = _engine(), list(FORMATS)
    for kind in (kinds[number] for number in every.Match(data) or ()):
        for match in compiled(kind).finditer(data):
            is_image = data.startswith(b"@sha256:", match.end(1))  # A container's, pinned by its digest.
            if match[1].startswith(b"-----") or not (is_image or _STAND_IN.search(match[1])):
                yield *match.span(1), kind


def leaks_in(data: bytes) -> list[Leak]:
    """In order, and none inside another."""
    leaks: list[Leak] = []
    line, line_end, is_marked = 0, -1, False
    for start, end, kind in sorted(_matches(data), key=lambda found: (found[0], -found[1], found[2])):
        if start > line_end:
            line += data.count(b"\n", line_end + 1, start) + 1
            line_end = data.find(b"\n", start) % (len(data) + 1)
            is_marked = bool(_MARKED.search(data, data.rfind(b"\n", 0, start) + 1, line_end))
        if leaks and start < leaks[-1].end:
            leaks[-1] = leaks[-1]._replace(end=max(end, leaks[-1].end))
        elif not is_marked:
            leaks.append(Leak(start, end, line, kind))
    return leaks


def masked(data: bytes) -> bytes:
    """Every line keeps its number."""
    parts, position = [], 0
    for start, end, _, kind in leaks_in(data):
        parts += [data[position:start], f"[{kind}, masked]".encode(), b"\n" * data.count(b"\n", start, end)]
        position = end
    return b"".join([*parts, data[position:]])


def mask_for(scan_secrets: bool) -> Callable[[str], str]:
    return masked_text if scan_secrets else str


def masked_text(text: str) -> str:
    return masked(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")
