"""What goes with all that is quoted to an agent: marks on outdated lines, and a record of who was told.

Whatever quotes a conversation, or names its page, has to pass through `with_marks` or `Retractions.among`.
"""

import contextlib
from collections.abc import Mapping, Sequence

from fsmount.conversations.pages import Head, name_may_hold_secret, without_title
from fsmount.daemon.core import Core
from fsmount.history.reader_recorder import Delivered
from fsmount.notes.outdated import Gone, outdated_in
from fsmount.projects.repositories import Repositories
from fsmount.recall.hits import Hit
from fsmount.recall.reading import open_page
from fsmount.recall.retractions import Retracted, Retractions
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import changes
from policy.addresses import Address
from policy.callers import Caller

MOST_MARKS = 20


async def gone_for(core: Core, address: Address, seconds: float = 0) -> Mapping[str, Gone]:
    """The files that a memory's project has lost. It waits at most `seconds` for git."""
    memory = core.slots.root_of(address).slot.spec
    return await core[Repositories].gone_for(core.slots.config, memory, seconds)


def marks_of(text: str, gone: Mapping[str, Gone]) -> list[str]:
    return list(dict.fromkeys(mark for _, mark in outdated_in(text.splitlines(), gone)))


async def with_marks(
    core: Core, hits: Sequence[Hit], seconds: float = 0, *, is_asked: bool = True
) -> list[Hit]:
    """It waits at most `seconds` for git. Unless the text `is_asked` for, a retracted fact is left out."""
    gone = {address: await gone_for(core, address, seconds) for address in {hit.slot for hit in hits}}
    hits = [hit._replace(outdated=marks_of(hit.text, gone[hit.slot])[:MOST_MARKS] or None) for hit in hits]
    for address in {hit.slot for hit in hits if hit.slot.traits.imported}:
        said = [hit for hit in hits if hit.slot == address]
        heads = {hit.path: Head() for hit in said}
        for path in heads:
            with contextlib.suppress(OSError):
                heads[path] = (await open_page(core.slots.root_of(address).slot, path)).head
        lines = {line for hit in said for line in hit.text.split("\n")}
        days = await core[Retractions].among(address, lines | {head.title for head in heads.values()})
        hits = [_vetted(hit, heads[hit.path], days, is_asked) if hit.slot == address else hit for hit in hits]
    return [hit for hit in hits if hit.text or hit.title]


def _vetted(hit: Hit, head: Head, days: Retracted, is_asked: bool) -> Hit:
    """A conversation's hit. Its text is empty if nothing is left."""
    is_withheld = head.title in days and not is_asked
    title = None if hit.title is None or is_withheld else head.title
    hit, lines = hit._replace(path=shown_path(hit.path, head, is_withheld), title=title), hit.text.split("\n")
    stale = {line for line in (*lines, title or "") if days.applies_to(line, hit.speaker, hit.date or "")}
    if not stale:
        return hit
    if not is_asked:
        return hit._replace(text="\n".join(line for line in lines if line not in stale).strip())
    mark = f"this was forgotten or corrected in memory on {max(days[line] for line in stale)}"
    return hit._replace(outdated=[mark, *(hit.outdated or ())])


def shown_path(path: str, head: Head, is_title_withheld: bool) -> str:
    return without_title(path, head) if is_title_withheld or name_may_hold_secret(path, head) else path


async def note_recalled(slots: SlotRegistry, reader: Caller, hits: Sequence[Hit]) -> None:
    for hit in hits:
        slot = slots.root_of(hit.slot).slot
        await slot.emit(changes.Recalled(reader, hit.path))
        await slot.emit(Delivered(reader, "recalled", hit.path, hit.text.encode()))
