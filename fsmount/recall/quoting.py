"""What goes with all that is quoted to an agent: marks on outdated lines, and a record of who was told.

Whatever quotes a conversation, or names its page, has to pass through `with_marks` or `retracted`.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence

from fsmount.conversations.pages import Head, name_may_hold_secret, parse_head, without_title
from fsmount.daemon.core import Core
from fsmount.history.reader_recorder import Delivered
from fsmount.notes.outdated import Gone, outdated_in
from fsmount.projects.repositories import Repositories
from fsmount.recall.hits import Hit
from fsmount.recall.retractions import Retractions
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import changes
from policy.addresses import Address
from policy.callers import Caller
from policy.text import decode
from policy.units import show_time

MOST_MARKS = 20


async def marks_of(core: Core, address: Address, text: str) -> list[str]:
    return _marks(text, await _gone_for(core, address))


async def _gone_for(core: Core, address: Address, seconds: float = 0) -> Mapping[str, Gone]:
    memory = core.slots.root_of(address).slot.spec
    return await core[Repositories].gone_for(core.slots.config, memory, seconds)


def _marks(text: str, gone: Mapping[str, Gone]) -> list[str]:
    return list(dict.fromkeys(mark for _, mark in outdated_in(text.splitlines(), gone)))


async def retracted(core: Core, conversations: Address, lines: Collection[str]) -> dict[str, str]:
    """Those `lines` of conversations that state a forgotten or corrected fact, with the day of that."""
    times = await core[Retractions].times_of(conversations.names[0], lines)
    return {line: show_time(time)[:10] for line, time in times.items()}


async def with_marks(
    core: Core, hits: Sequence[Hit], seconds: float = 0, *, is_asked: bool = True
) -> list[Hit]:
    """It waits at most `seconds` for git. Unless the text `is_asked` for, a retracted fact is left out."""
    gone = {address: await _gone_for(core, address, seconds) for address in {hit.slot for hit in hits}}
    hits = [hit._replace(outdated=_marks(hit.text, gone[hit.slot])[:MOST_MARKS] or None) for hit in hits]
    for address in {hit.slot for hit in hits if hit.slot.traits.imported}:
        said = [hit for hit in hits if hit.slot == address]
        heads = {path: await _head_of(core, address, path) for path in {hit.path for hit in said}}
        lines = {line for hit in said for line in hit.text.split("\n")}
        days = await retracted(core, address, lines | {head.title for head in heads.values()})
        hits = [_vetted(hit, heads[hit.path], days, is_asked) if hit.slot == address else hit for hit in hits]
    return [hit for hit in hits if hit.text or hit.title]


def _vetted(hit: Hit, head: Head, days: Mapping[str, str], is_asked: bool) -> Hit:
    """A conversation's hit. Its text is empty if nothing is left."""
    is_withheld = head.title in days and not is_asked
    title = None if hit.title is None or is_withheld else head.title
    hit = hit._replace(path=shown_path(hit.path, head, is_withheld), title=title)
    lines, since = hit.text.split("\n"), hit.date if hit.speaker == "user" else None
    # What the user says on a later day holds again.
    stale = {
        line: days[line] for line in (*lines, title or "") if line in days and days[line] >= (since or "")
    }
    if not stale:
        return hit
    if not is_asked:
        return hit._replace(text="\n".join(line for line in lines if line not in stale).strip())
    mark = f"this was forgotten or corrected in memory on {max(stale.values())}"
    return hit._replace(outdated=[mark, *(hit.outdated or ())])


def shown_path(path: str, head: Head, is_title_withheld: bool) -> str:
    return without_title(path, head) if is_title_withheld or name_may_hold_secret(path, head) else path


async def _head_of(core: Core, address: Address, path: str) -> Head:
    with contextlib.suppress(OSError):
        return parse_head(decode((await core.slots.root_of(address).slot.backend.peek(path, 0, 1024))[1]))
    return Head()


async def note_recalled(slots: SlotRegistry, reader: Caller, hits: Sequence[Hit]) -> None:
    for hit in hits:
        slot = slots.root_of(hit.slot).slot
        await slot.emit(changes.Recalled(reader, hit.path))
        await slot.emit(Delivered(reader, "recalled", hit.path, hit.text.encode()))
