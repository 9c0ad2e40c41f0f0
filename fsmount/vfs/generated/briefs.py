"""Gathering what the context says of a slot."""

import contextlib
import errno
import os
import stat

import trio

from backends.interface import Stat
from fsmount.vfs.nodes import failure
from fsmount.vfs.slots.memory import MemorySlot, read_stamp
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from policy.briefing import Brief, Note, Skill
from policy.callers import Caller
from policy.names import SKILLS_FOLDER
from policy.patterns import compiled
from policy.skills import FRONT_BYTES, describe_skill, skill_at
from policy.units import MIB

_MOST_NOTES = 256
_MOST_SKILLS = 1000
_LONGEST_END = MIB


async def brief_of(slot: MemorySlot, reader: Caller | None) -> Brief:
    """The notes in it count as read by `reader`'s run."""
    spec = slot.spec
    warnings = await slot.warnings()
    inject = compiled(slot.spec.rules.inject)
    found = await slot.backend.walk("", inject.may_match_below)
    paths = sorted(path for path, entry in found if not stat.S_ISDIR(entry.st_mode) and inject.matches(path))
    notes, unread = [], paths[_MOST_NOTES:]
    for path in paths[:_MOST_NOTES]:
        try:
            notes.append(await _note(slot, path, reader))
        except OSError:
            unread.append(path)
    return Brief(
        spec.name,
        spec.address,
        spec.kind.value,
        spec.description,
        spec.rules.read_only,
        spec.rules.warn_at,
        tuple(notes),
        tuple(unread),
        await _skills(slot),
        tuple(warnings),
    )


async def _note(slot: MemorySlot, path: str, reader: Caller | None) -> Note:
    # Twice the limit leaves room for a template that is taken off the start.
    reach = min(slot.spec.rules.warn_at, _LONGEST_END) * 2 + 1024
    async with slot.lock:
        real = await resolve(slot, path)
        found, start = await _read(slot, real, 0, 2 * reach)
        if reader is not None and reader.reads_for is not None:
            known = slot.known(real)
            slot.reads.read(
                reader.reads_for, real, read_stamp(found), slot.journal.writer_of(known), first=True
            )
        if found.st_size <= 2 * reach:
            return Note(path, len(start), start)
        return Note(
            path, found.st_size, start[:reach], (await _read(slot, real, found.st_size - reach, reach))[1]
        )


async def _read(slot: Slot, path: str, offset: int, size: int) -> tuple[Stat, bytes]:
    if not stat.S_ISREG((await slot.backend.stat(path)).st_mode):
        raise failure(errno.EINVAL)
    with contextlib.closing(await slot.backend.open(path, os.O_RDONLY)) as file:
        return await file.stat(), await file.read(offset, size)


async def _skills(slot: Slot) -> tuple[Skill, ...]:
    try:
        entries = await slot.backend.names(await resolve(slot, SKILLS_FOLDER))
    except OSError:
        return ()
    skills = []
    for name, path in sorted(filter(None, map(skill_at, entries)))[:_MOST_SKILLS]:
        await trio.lowlevel.checkpoint()
        with contextlib.suppress(OSError):
            _, start = await _read(slot, await resolve(slot, path), 0, FRONT_BYTES)
            skills.append(Skill(name, describe_skill(start), path))
    return tuple(skills)
