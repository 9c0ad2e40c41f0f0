"""Gathering what the context says of a slot."""

import contextlib
import stat

import trio

from fsmount.vfs.slots.memory import MemorySlot
from fsmount.vfs.slots.symlinks import resolve
from policy import remote
from policy.briefing import Brief, Note, Skill, missing_brief
from policy.callers import Caller
from policy.names import CORE_FILE, SKILLS_FOLDER
from policy.patterns import compiled
from policy.skills import FRONT_BYTES, describe_skill, skill_at
from policy.units import MIB

_MOST_NOTES = 256
_MOST_SKILLS = 1000
_LONGEST_END = MIB
_LARGEST_CORE = 16 * MIB


async def brief_of(slot: MemorySlot, reader: Caller | None, *, wait: bool) -> Brief:
    """The notes in it count as read by `reader`'s run. Without `wait`, it has what is known already."""
    spec = slot.spec
    if await slot.missing():
        return missing_brief(spec.name, spec.address)
    brief = Brief(
        spec.name, spec.address, spec.kind.value, spec.description, spec.rules.read_only, spec.rules.warn_at
    )
    with trio.move_on_after(slot.patience):
        if wait:
            await slot.ready()
        brief = brief._replace(warnings=tuple(await slot.warnings()))
        notes, unread = await _notes(slot, reader)
        brief = brief._replace(notes=notes, unread=unread)
        return brief._replace(skills=await _skills(slot), caution=slot.caution)
    return brief._replace(
        caution=slot.caution or remote.caution(spec.address, remote.no_answer_yet(), has_copies=False)
    )


async def _notes(slot: MemorySlot, reader: Caller | None) -> tuple[tuple[Note, ...], tuple[str, ...]]:
    inject = compiled(slot.spec.rules.inject)
    found = await slot.backend.walk("", inject.may_match_below)
    paths = sorted(path for path, entry in found if not stat.S_ISDIR(entry.st_mode) and inject.matches(path))
    notes, unread = [], paths[_MOST_NOTES:]
    for path in paths[:_MOST_NOTES]:
        try:
            notes.append(await _note(slot, path, reader))
        except OSError:
            unread.append(path)
    return tuple(notes), tuple(unread)


async def _note(slot: MemorySlot, path: str, reader: Caller | None) -> Note:
    # Twice the limit leaves room for a template that is taken off the start.
    reach = min(slot.spec.rules.warn_at, _LONGEST_END) * 2 + 1024
    async with slot.between_changes():
        real = await resolve(slot, path)
        found, start = await slot.peek(real, 0, 2 * reach)
        slot.handed_to(reader, real, found, first=True)
        if found.st_size <= 2 * reach:
            return Note(path, len(start), start)
        return Note(
            path, found.st_size, start[:reach], (await slot.peek(real, found.st_size - reach, reach))[1]
        )


async def _skills(slot: MemorySlot) -> tuple[Skill, ...]:
    try:
        entries = await slot.backend.names(await resolve(slot, SKILLS_FOLDER)) if slot.is_listed else []
    except OSError:
        return ()
    skills = []
    for name, path in sorted(filter(None, map(skill_at, entries)))[:_MOST_SKILLS]:
        await trio.lowlevel.checkpoint()
        with contextlib.suppress(OSError):
            _, start = await slot.peek(await resolve(slot, path), 0, FRONT_BYTES)
            skills.append(Skill(name, describe_skill(start), path))
    return tuple(skills)


async def core_of(slot: MemorySlot, reader: Caller) -> dict[str, str | None]:
    """`content` has a character for each byte. Without it, `reason` says why, unless the file is absent."""
    content, reason = None, remote.no_answer_yet().strerror
    try:
        with trio.move_on_after(slot.patience):
            async with slot.between_changes():
                real = await resolve(slot, CORE_FILE)
                found, data = await slot.peek(real, 0, _LARGEST_CORE + 1)
                slot.handed_to(reader, real, found, first=False)
            is_whole = len(data) <= _LARGEST_CORE
            content, reason = (
                (data.decode("latin-1"), None) if is_whole else (None, "It is more than 16 MiB. Prune it.")
            )
    except FileNotFoundError:
        reason = None
    except OSError as error:
        reason = f"{str(error.strerror).rstrip('.')}."
    return {"content": content, "reason": reason, "caution": slot.caution}
