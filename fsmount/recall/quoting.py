"""What goes with notes that are quoted to an agent: marks on outdated lines, and a record of who was told."""

from collections.abc import Sequence

from fsmount.context.slot_context import Note, SlotContext
from fsmount.history.lines import lines_in
from fsmount.history.reader_recorder import Delivered
from fsmount.notes.outdated import outdated_in
from fsmount.recall.hits import Hit, quoted_line
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import changes
from policy.addresses import Address
from policy.callers import Caller
from policy.notes.warnings import NoteWarning
from policy.text import decode

_MOST_MARKS = 20


async def _marks(slots: SlotRegistry, address: Address, text: str, seconds: float = 0) -> list[str]:
    gone = await slots.repositories.gone_for(slots.config, slots.root_of(address).slot.spec, seconds)
    return list(dict.fromkeys(mark for _, mark in outdated_in(text.splitlines(), gone)))


async def outdated_notes(slots: SlotRegistry, address: Address, notes: Sequence[Note]) -> list[NoteWarning]:
    return [
        NoteWarning(address, note.path, "outdated", f"has a line that may be outdated: {mark}.")
        for note in notes
        for mark in (await _marks(slots, address, decode(note.start + b"\n" + note.end)))[-_MOST_MARKS:]
    ]


async def with_marks(slots: SlotRegistry, hits: Sequence[Hit], seconds: float = 0) -> list[Hit]:
    """It waits at most `seconds` for git."""
    return [
        h._replace(outdated=(await _marks(slots, h.slot, h.text, seconds))[:_MOST_MARKS] or None)
        for h in hits
    ]


async def note_recalled(slots: SlotRegistry, reader: Caller, hits: Sequence[Hit]) -> None:
    for hit in hits:
        slot = slots.root_of(hit.slot).slot
        await slot.emit(changes.Recalled(reader, hit.path))
        await slot.emit(Delivered(reader, "recalled", hit.path, hit.text.encode()))


async def note_given(slots: SlotRegistry, reader: Caller, contexts: Sequence[SlotContext], text: str) -> None:
    """`text` is what has been rendered from `contexts`. It may lack lines of their notes."""
    shown = set(text.splitlines(keepends=True))
    for context in contexts if reader.reads_for else ():
        for note in (note.without_boilerplate() for note in context.notes):
            lines = (*lines_in(note.start), *lines_in(note.end))
            given = b"\n".join(line for line in lines if quoted_line(decode(line)) in shown)
            await slots.root_of(Address(context.address)).slot.emit(
                Delivered(reader, "given", note.path, given)
            )
