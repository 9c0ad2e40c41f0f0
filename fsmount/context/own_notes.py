"""Leaving out of a context what the program has told its model itself, or an index tells already."""

from collections.abc import Iterator, Sequence

from fsmount.automemory.writers import Writers
from fsmount.context.slot_context import Note, SlotContext
from fsmount.daemon.core import Core
from policy.addresses import Address
from policy.callers import Run
from policy.names import AUTO_MEMORY_FOLDER, MISSION_SLOT
from policy.notes.auto_memory import INDEX, linked_from
from policy.notes.screening import screened


def indexed_notes(notes: Sequence[Note]) -> Iterator[str]:
    """The paths of those that a program's index names."""
    for note in notes:
        folder, _, name = note.path.rpartition("/")
        if name == INDEX and folder.startswith(f"{AUTO_MEMORY_FOLDER}/"):
            yield from (f"{folder}/{linked}" for linked in linked_from(note.start + note.end))


def without_loaded(core: Core, run: Run, contexts: Sequence[SlotContext]) -> list[SlotContext]:
    conversation = core[Writers].conversations.get(run)
    if not (conversation and conversation.loaded):
        return list(contexts)
    text = conversation.loaded

    def rest(context: SlotContext, note: Note) -> Note:
        if context.name != MISSION_SLOT or note.path != conversation.index:
            return note
        loaded = screened(text, core.slots.config.memories[Address(context.address)].rules)
        known = set(loaded.splitlines())
        # The ends of a long note may cut a line, which is then a part of one.
        lines = (*note.start.splitlines(), *note.end.splitlines())
        kept = b"".join(
            line + b"\n" for line in lines if line not in known and not (note.end and line in loaded)
        )
        return Note(note.path, len(kept), kept)

    return [c._replace(notes=tuple(rest(c, note) for note in c.notes)) for c in contexts]
