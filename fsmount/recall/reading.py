"""Reading what an index has picked, as it is now and as it may go into a prompt."""

from fsmount.conversations.pages import Part, spoken
from fsmount.notes.front_matter import title_of
from fsmount.recall.index import name_of
from fsmount.recall.note_parts import WHOLE
from fsmount.recall.ranking import Candidate
from fsmount.vfs.slots.slot import Slot
from policy.addresses import SlotPath
from policy.notes.screening import screened
from policy.notes.templates import without_template
from policy.text import decode
from policy.units import KIB

_MARGIN = 8 * KIB


async def read_candidate(slot: Slot, path: str, part: Part) -> Candidate:
    """Raises OSError."""
    # What is around a part is screened with it, or the half of a key would pass for harmless text.
    margin = 0 if part == WHOLE else _MARGIN
    before = min(part.offset, margin)
    st, data = await slot.backend.peek(path, part.offset - before, before + part.size + margin)
    first, end = data.count(b"\n", 0, before), before + part.size
    stop = data.count(b"\n", 0, end - 1) + 1 if len(data) > end else None
    lines = decode(screened(data, slot.spec.rules)).replace("\r\n", "\n").split("\n")[first:stop]
    place = SlotPath(slot.spec.address, path)
    if slot.traits.imported:
        said = list(spoken("\n".join(lines), part))
        return Candidate(place, [line for line, _ in said], st.st_mtime_ns, "", [turn for _, turn in said])
    name = "" if part.offset else name_of(path, title_of("\n".join(lines[:100])))
    return Candidate(place, without_template(lines), st.st_mtime_ns, name, part=part)
