"""Gathering what the context says of a slot."""

import contextlib
import errno
import math
import stat
from collections import Counter
from collections.abc import Collection, Sequence

import trio

from backends.concurrency import concurrently
from fsmount.context.excerpts import condensed, has_dated_bullets
from fsmount.context.latest_pages import latest_pages
from fsmount.context.own_notes import indexed_notes
from fsmount.context.rendering import quoted_size, render_context
from fsmount.context.skill_search import skills_of, with_faults
from fsmount.context.slot_context import SCRATCH_CONTEXT, Note, SlotContext
from fsmount.daemon.core import Core
from fsmount.history.lines import lines_in
from fsmount.history.reader_recorder import Delivered
from fsmount.notes.injected import injected_paths, limited_wait
from fsmount.recall.hits import quoted_line
from fsmount.recall.indexer import indexer_of
from fsmount.recall.quoting import MOST_MARKS, gone_for, marks_of
from fsmount.recall.reading import open_page
from fsmount.recall.retractions import Retractions
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.changes import Quoted
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from fsmount.vfs.synthetic.base import check_quoting
from policy import remote
from policy.access.decision import decide_context
from policy.addresses import Address
from policy.callers import Caller
from policy.kinds import SlotKind
from policy.names import SKILLS_FOLDER
from policy.notes.encoding import whole_characters
from policy.notes.scope import counts_as_note, may_hold_notes
from policy.notes.screening import screened
from policy.notes.warnings import NoteWarning
from policy.text import decode
from policy.units import MIB

_MOST_NOTES = 256
_MOST_TITLES = 500
_LATEST_CONVERSATIONS = 3
_RETRACTED = "[on a fact that no longer holds]"
_INDEX_SECONDS = 1.0
_LARGEST_LOG = 4 * MIB
_LONGEST_END = MIB


async def context_page(core: Core, mission: str, reader: Caller | None) -> bytes:
    """`context/<mission>.md`. Without a `reader`, only its size is wanted."""
    if mission not in core.slots.config.missions:
        raise FileNotFoundError(errno.ENOENT, mission)
    contexts = await mission_contexts(core, mission, reader, wait=reader is not None)
    text = render_context(mission, contexts).text
    if reader is not None:
        await note_given(core.slots, reader, contexts, text)
    return text.encode()


async def mission_contexts(
    core: Core,
    mission: str,
    reader: Caller | None,
    *,
    among: Collection[Address] | None = None,
    wait: bool = True,
    seconds: float = math.inf,
) -> list[SlotContext]:
    """The notes in them count as read by `reader`'s run.

    It waits at most `seconds` for a server or an index, and without `wait` has only what is known already.
    """
    slots = core.slots
    addresses = [address for address in slots.of_mission(mission) if among is None or address in among]
    if reader is not None:
        decide_context(reader, mission)
        addresses = [a for a in addresses if not (a.traits.imported and reader.is_other_user)]
        for address in addresses:
            await check_quoting(slots.root_of(address).slot, reader)
    contexts = [SCRATCH_CONTEXT] if slots.config.has_scratchpads(mission) else []
    contexts += await concurrently(
        lambda address: _slot_context(core, slots.root_of(address).slot, reader, wait, seconds), addresses
    )
    return sorted(contexts, key=lambda context: context.name)


async def _slot_context(
    core: Core, slot: Slot, reader: Caller | None, wait: bool, seconds: float
) -> SlotContext:
    spec = slot.spec
    context = SlotContext(
        spec.name, spec.address, spec.kind.value, spec.description, spec.rules.read_only, spec.rules.warn_at
    )
    if await slot.missing():
        return context._replace(availability=f"{spec.address} is unavailable. Its folder is gone.")
    if slot.traits.imported:
        return context._replace(others=await _latest_titles(core, slot, wait=wait))
    with limited_wait(slot, seconds):
        if wait:
            await slot.backend.ready()
        context = context._replace(warnings=tuple(await slot.warnings()))
        notes, unread = await _notes(slot, reader)
        context = context._replace(notes=notes, unread=unread)
        skills, outdated = await skills_of(slot), await _outdated_notes(core, spec.address, notes)
        context = context._replace(
            skills=skills.listed,
            manual_skills=skills.manual,
            warnings=(*with_faults(context.warnings, skills), *outdated),
        )
        return _with_others(context, await _titles(slot, seconds, wait=wait), set(skills.notes))._replace(
            availability=slot.backend.health().warning
        )
    silent = remote.availability_warning(spec.address, remote.no_answer_yet(), has_copies=False)
    return context._replace(availability=slot.backend.health().warning or silent)


async def _latest_titles(core: Core, slot: Slot, *, wait: bool) -> tuple[tuple[str, str], ...]:
    titles = {}
    for _, path in await latest_pages(slot, _LATEST_CONVERSATIONS, wait=wait):
        with contextlib.suppress(OSError):
            titles[path] = (await open_page(slot, path)).head.title
    days = await core[Retractions].among(slot.spec.address, titles.values())
    return tuple((path, _RETRACTED if title in days else title) for path, title in titles.items())


async def _titles(slot: Slot, seconds: float, *, wait: bool) -> Sequence[tuple[str, str]]:
    """From the index. While that is not ready, and for a remote memory, the names alone."""
    indexer, titles = indexer_of(slot), None
    with (
        trio.move_on_after(0 if slot.traits.remote else min(seconds, _INDEX_SECONDS)),
        contextlib.suppress(OSError),
    ):
        for _ in range(2):  # The first try may find the index damaged.
            titles = (
                await indexer.titles() if titles is None and (not wait or await indexer.settle()) else titles
            )
    if titles is None and wait:
        files = [path async for path, st in slot.backend.scan("", may_hold_notes) if stat.S_ISREG(st.st_mode)]
        return sorted((path, "") for path in files if counts_as_note(path))
    return titles or ()


def _with_others(
    context: SlotContext, titles: Sequence[tuple[str, str]], among_skills: Collection[str]
) -> SlotContext:
    """Of what lies below `skills/`, only the notes `among_skills` are named."""
    shown = {*(note.path for note in context.notes), *context.unread, *indexed_notes(context.notes)}
    others = [
        (path, title)
        for path, title in titles
        if path not in shown
        and (
            path in among_skills
            or context.kind == SlotKind.PACKET
            or not path.startswith(f"{SKILLS_FOLDER}/")
        )
    ]
    folders = Counter(path.partition("/")[0] if "/" in path else "" for path, _ in others)
    named = tuple(others) if len(others) <= _MOST_TITLES else ()
    return context._replace(others=named, folders=tuple(sorted(folders.items())[:_MOST_TITLES]))


async def _notes(slot: Slot, reader: Caller | None) -> tuple[tuple[Note, ...], tuple[str, ...]]:
    paths = await injected_paths(slot)
    notes, unread, seen = [], paths[_MOST_NOTES:], set(paths)
    for path in paths[:_MOST_NOTES]:
        try:
            real = await resolve(slot, path)
            if real == path or real not in seen:  # Else it is one file under two names.
                seen.add(real)
                notes.append(await _note(slot, path, reader))
        except OSError:
            unread.append(path)
    return tuple(notes), tuple(unread)


async def _note(slot: Slot, path: str, reader: Caller | None) -> Note:
    # Twice the limit leaves room for a template that is taken off the start.
    rules = slot.spec.rules
    reach = min(quoted_size(path, rules.warn_at), _LONGEST_END) * 2 + 1024
    async with slot.between_changes():
        real = await resolve(slot, path)
        st, start = await slot.backend.peek(real, 0, 2 * reach)
        if reader is not None:
            await slot.emit(Quoted(reader, real, st, is_first_read=True))
        if st.st_size <= 2 * reach:
            return Note(path, len(whole := screened(start, rules)), whole)
        if has_dated_bullets(start):  # The newest may be anywhere in it. Of a huge one, only the end is read.
            offset = max(st.st_size - _LARGEST_LOG, 0)
            data = (await slot.backend.peek(real, offset, _LARGEST_LOG))[1]
            data = await trio.to_thread.run_sync(
                screened, data.partition(b"\n")[2] if offset else data, rules
            )
            if has_dated_bullets((note := Note(path, st.st_size, data).without_boilerplate()).start):
                return await trio.to_thread.run_sync(condensed, note, reach)
        # Twice as much is screened as is kept, so that no secret is cut before it is seen.
        end = (await slot.backend.peek(real, st.st_size - 2 * reach, 2 * reach))[1]
        start = screened(whole_characters(start, 0, st.st_size), rules)
        end = screened(whole_characters(end, st.st_size - 2 * reach, st.st_size), rules)
        if start == end and len(start) < reach:  # Nothing is left but the notice that it is no text.
            return Note(path, len(start), start)
        return Note(path, st.st_size, start[:reach], end[-reach:])


async def _outdated_notes(core: Core, address: Address, notes: Sequence[Note]) -> list[NoteWarning]:
    gone = await gone_for(core, address) if notes else {}
    return [
        NoteWarning(address, note.path, "outdated", f"has a line that may be outdated: {mark}.")
        for note in notes
        for mark in marks_of(decode(note.start + b"\n" + note.end), gone)[-MOST_MARKS:]
    ]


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
