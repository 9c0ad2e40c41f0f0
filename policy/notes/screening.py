"""What in a note's text has to stay out of a prompt: secrets, merge conflicts, and other encodings."""

from collections.abc import Iterator

from policy.access.patterns import compiled
from policy.addresses import SlotPath
from policy.notes import warnings
from policy.notes.encoding import first_bad_line, is_binary, is_note, legible
from policy.notes.fences import fenced
from policy.notes.scope import counts_as_note
from policy.notes.secrets import leaks_in, masked
from policy.notes.warnings import NoteWarning
from policy.slots import Rules
from policy.text import decode
from policy.units import MIB

LARGEST_SCANNED = 16 * MIB
_OPENING, _CLOSING = "<" * 7, ">" * 7
_NOTICE = b"[a merge conflict is left out here]"


def conflicts_in(data: bytes) -> Iterator[range]:
    """The line indices of each merge conflict. One inside a code fence is taken for an example."""
    lines = decode(data).split("\n") if _OPENING.encode() in data else []
    start, code = None, fenced(lines)
    for at, line in enumerate(lines):
        marker = line[:8].rstrip()
        if start is None:
            start = at if marker == _OPENING and at not in code else None
        elif marker == _CLOSING:
            yield range(start, at + 1)
            start = None


def screened(data: bytes, rules: Rules) -> bytes:
    """A note as it goes into a prompt: no conflicts, secrets or bad bytes. Lines keep their numbers."""
    if is_binary(data):
        return legible(data)
    if conflicts := list(conflicts_in(data)):
        lines = data.split(b"\n")
        for conflict in conflicts:
            lines[conflict.start : conflict.stop] = [_NOTICE, *[b""] * (len(conflict) - 1)]
        data = b"\n".join(lines)
    return legible(masked(data) if rules.scan_secrets else data)


def encoding_faults(place: SlotPath, data: bytes, rules: Rules) -> list[NoteWarning]:
    """A warning if a note, or a file that goes into the context, is not UTF-8."""
    path = place.path
    must_be_text = (is_note(path) and counts_as_note(path)) or compiled(rules.inject).matches(path)
    line = first_bad_line(data) if must_be_text else None
    return [warnings.not_utf8(place, line)] if line else []


def faults_in(place: SlotPath, data: bytes, *, scan_secrets: bool) -> list[NoteWarning]:
    if is_binary(data):
        return []
    conflicts = [warnings.conflict(place, lines.start + 1) for lines in conflicts_in(data)]
    leaks = leaks_in(data) if scan_secrets else []
    return conflicts + [warnings.secret(place, leak.line, leak.kind) for leak in leaks]
