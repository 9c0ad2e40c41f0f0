"""What goes with notes that are quoted to an agent: marks on outdated lines, and a record of who was told."""

from collections.abc import Sequence

from fsmount.daemon.core import Core
from fsmount.history.reader_recorder import Delivered
from fsmount.notes.outdated import outdated_in
from fsmount.projects.repositories import Repositories
from fsmount.recall.hits import Hit
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import changes
from policy.addresses import Address
from policy.callers import Caller

MOST_MARKS = 20


async def marks_of(core: Core, address: Address, text: str, seconds: float = 0) -> list[str]:
    gone = await core[Repositories].gone_for(
        core.slots.config, core.slots.root_of(address).slot.spec, seconds
    )
    return list(dict.fromkeys(mark for _, mark in outdated_in(text.splitlines(), gone)))


async def with_marks(core: Core, hits: Sequence[Hit], seconds: float = 0) -> list[Hit]:
    """It waits at most `seconds` for git."""
    return [
        h._replace(outdated=(await marks_of(core, h.slot, h.text, seconds))[:MOST_MARKS] or None)
        for h in hits
    ]


async def note_recalled(slots: SlotRegistry, reader: Caller, hits: Sequence[Hit]) -> None:
    for hit in hits:
        slot = slots.root_of(hit.slot).slot
        await slot.emit(changes.Recalled(reader, hit.path))
        await slot.emit(Delivered(reader, "recalled", hit.path, hit.text.encode()))
