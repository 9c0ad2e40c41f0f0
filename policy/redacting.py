"""What `redact` looks for, and what it puts there."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from policy.addresses import SlotPath
from policy.errors import UsageError
from policy.notes.templates import LESSONS_TEMPLATE, MEMORY_TEMPLATE
from policy.text import decode, unwrapped, without_bom
from policy.versions import Version

MARKER = b"[REDACTED]"
LARGEST_TEXT = 64 * 1024
SHORTEST_TEXT = 4


def lines_in(data: bytes) -> set[bytes]:
    return {line.strip() for line in data.splitlines()} - {b""}


BOILERPLATE = lines_in((MEMORY_TEMPLATE + LESSONS_TEMPLATE).encode())
"""Lines that slotfs wrote. Many files share them, and none is a secret."""


def distinctive_lines(lines: set[bytes]) -> set[bytes]:
    """Those by which another file counts as a copy. Unrelated notes share headings."""
    return {line for line in lines - BOILERPLATE if not re.match(rb"#+ ", line)}


class Secret:
    """A text in each form in which it may have been stored: with either line end, or on one line."""

    def __init__(self, given: bytes) -> None:
        """Raises UsageError for a text that cannot be meant."""
        text = without_bom(given).replace(b"\r\n", b"\n").strip()
        if len(given) > LARGEST_TEXT:
            raise UsageError("That text is more than 64 KiB. Redact it in parts, or redact its file.")
        if len(text) < SHORTEST_TEXT or text in MARKER:
            raise UsageError(
                "That text is blank, under 4 bytes, or part of the marker."
                " Give the whole secret on standard input."
            )
        self.forms = forms = {text, text.replace(b"\n", b"\r\n"), unwrapped(decode(text)).encode() or text}
        self.text = decode(text)
        self.longest = max(map(len, forms))
        self.longest_line = max(text.splitlines(), key=len).strip()
        self.pattern = re.compile(b"|".join(map(re.escape, sorted(forms, key=len, reverse=True))))

    def is_in(self, data: bytes) -> bool:
        return self.pattern.search(data) is not None

    def removed_from(self, data: bytes) -> bytes:
        return self.pattern.sub(MARKER, data)

    def blanked_in(self, data: bytes) -> bytes:
        """Of the same length, for a file in which a writer has a position."""
        return self.pattern.sub(lambda found: MARKER.ljust(len(found[0]), b"*")[: len(found[0])], data)

    def removed_from_name(self, path: str) -> str:
        return self.removed_from(path.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def spans(self, before: bytes, after: bytes) -> bool:
        """Whether it starts in `before` and ends in `after`."""
        tail = before[-self.longest :]
        window = tail + after[: self.longest]
        match = self.pattern.search(window)
        while match and match.end() <= len(tail):
            match = self.pattern.search(window, match.start() + 1)
        return match is not None and match.start() < len(tail)


@dataclass
class Redaction:
    """One `redact`, and what each holder of text has found."""

    secret: Secret | None
    """None if versions are redacted by their numbers. Then a holder only drops what it can make anew."""
    dry_run: bool = False
    named: set[SlotPath] = field(default_factory=set)
    """The paths that have the secret in their names."""
    notes: list[str] = field(default_factory=list)
    """By their paths in the tree, or outside it by their real ones. So are the `repositories`."""
    repositories: set[str] = field(default_factory=set)
    """The `.git` folders inside memories, in which no text can be found."""
    versions: list[Version] = field(default_factory=list)
    proposals: list[str] = field(default_factory=list)
    conversations: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    """What has the text or may have it, and cannot be changed, each with the remedy."""


Redactors = list[Callable[[Redaction], Awaitable[None]]]
"""Whatever keeps copies of notes adds itself here as it is made."""


async def drop_derived(redactors: Redactors) -> None:
    """Have each holder drop what it can make anew, such as an index."""
    for redact in redactors:
        await redact(Redaction(None))
