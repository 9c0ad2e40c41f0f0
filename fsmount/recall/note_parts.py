"""A long note is searched in parts, as a conversation is, so that a query reads only a little of it."""

import io
from collections.abc import Iterator

from fsmount.conversations.pages import Part
from fsmount.notes.bullets import headings_over
from policy.text import decode
from policy.units import KIB, MIB

LARGEST_WHOLE = MIB
WHOLE = Part(size=LARGEST_WHOLE)
_PART_BYTES = 12 * KIB


def parts_of_note(data: bytes) -> Iterator[tuple[Part, bytes]]:
    """Each is whole lines, and has the headings that it starts under, one to a line."""
    if len(data) <= LARGEST_WHOLE:
        yield WHOLE, data
        return
    note, offset, line, above = io.BytesIO(data), 0, 1, list[str]()
    while raw := note.read(_PART_BYTES) + note.readline():
        yield Part(offset, min(len(raw), LARGEST_WHOLE), line, "\n".join(above)), raw[:LARGEST_WHOLE]
        offset, line = offset + len(raw), line + raw.count(b"\n")
        if raw.startswith(b"#") or b"\n#" in raw:
            lines = [*above, *decode(raw).split("\n"), ""]
            above = [lines[at][:200] for at in headings_over(lines)[-1]]
