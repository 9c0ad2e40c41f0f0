"""Reading what an index has picked, as it is now and as it may go into a prompt."""

import contextlib
from functools import partial
from itertools import dropwhile, takewhile
from typing import NamedTuple

from fsmount.conversations.pages import Head, Part, Turn, parse_head, short_id, spoken
from fsmount.notes.front_matter import Document, title_of
from fsmount.programs.entries import USER
from fsmount.recall.index import HEAD_BYTES, Index, name_of
from fsmount.recall.indexer import indexer_of
from fsmount.recall.note_parts import WHOLE
from fsmount.recall.ranking import Candidate
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.slot import Slot
from policy.addresses import SlotPath
from policy.callers import Run
from policy.notes.screening import screened
from policy.notes.templates import without_template
from policy.text import decode
from policy.units import KIB

_MARGIN = 8 * KIB


class Page(NamedTuple):
    slot: Slot
    path: str
    size: int
    head: Head


def memories_of(slots: SlotRegistry, mission: str) -> list[Slot]:
    """Without its packets and conversations."""
    return [slots.root_of(address).slot for address in slots.of_mission(mission) if address.traits.history]


def pages_of(slots: SlotRegistry, mission: str) -> Slot | None:
    """The slot of its conversations, if it keeps them and has had any."""
    readable = slots.present(slots.config.mission(mission).readable)
    return next((slots.root_of(address).slot for address in readable if address.traits.imported), None)


async def open_page(pages: Slot, path: str) -> Page:
    """Raises OSError."""
    st, start = await pages.backend.peek(path, 0, HEAD_BYTES)
    return Page(pages, path, st.st_size, parse_head(decode(start)))


async def page_of(slots: SlotRegistry, run: Run, conversation: str, seconds: float = 0) -> Page | None:
    """It waits at most `seconds` for the index."""
    if pages := pages_of(slots, run.mission):
        named = partial(Index.ending_in, end=f"-{short_id(conversation)}.md")
        paths, _ = await indexer_of(pages).ask(named, seconds, is_quick=True)
        for path in paths or ():
            with contextlib.suppress(OSError):
                if (page := await open_page(pages, path)).head.conversation == conversation:
                    return page
    return None


async def read_lines(slot: Slot, path: str, part: Part) -> tuple[int, list[str], list[str]]:
    """When the file changed, the part's lines, and some of those after it. Raises OSError."""
    # What is around a part is screened with it, or the half of a key would pass for harmless text.
    margin = 0 if part == WHOLE else _MARGIN
    before = min(part.offset, margin)
    st, data = await slot.backend.peek(path, part.offset - before, before + part.size + margin)
    first, end = data.count(b"\n", 0, before), before + part.size
    lines = decode(screened(data, slot.spec.rules)).replace("\r\n", "\n").split("\n")
    stop = data.count(b"\n", 0, end - 1) + 1 if len(data) > end else len(lines)
    # Those in the far half of the margin have too little after them to be screened.
    return st.st_mtime_ns, lines[first:stop], lines[stop : data.count(b"\n", 0, end + margin // 2)]


async def read_candidate(slot: Slot, path: str, part: Part) -> Candidate:
    """Raises OSError."""
    changed, lines, after = await read_lines(slot, path, part)
    place = SlotPath(slot.spec.address, path)
    if slot.traits.imported:
        said = list(spoken("\n".join([*lines, *after]), part))
        own = [one for one in said if one[1].line < part.line + len(lines)]
        # The user's reply to its last words may be in the next part.
        own += takewhile(_is_users, dropwhile(lambda one: not _is_users(one), said[len(own) :]))
        return Candidate(place, [line for line, _ in own], changed, "", [turn for _, turn in own])
    start = "" if part.offset else "\n".join(lines[:100])
    if start.startswith("---") and (document := Document.of(start := start[:_MARGIN])).front_matter:
        front = start.count("\n") - document.body.count("\n") + (not document.body.strip())
        lines = [""] * front + lines[front:]
    return Candidate(
        place, without_template(lines), changed, start and name_of(path, title_of(start)), part=part
    )


def _is_users(piece: tuple[str, Turn]) -> bool:
    return piece[1].speaker == USER
