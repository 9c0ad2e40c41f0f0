"""The facts that have been taken out of memories, so that no conversation brings one back as true.

They are read from history, so it does not matter who took one out, or how. They are then kept as digests,
since conversations outlast history.
"""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import msgspec
import trio

from backends.unreadable import suppress_unreadable
from fsmount.daemon.core import Core
from fsmount.history import queries
from fsmount.history.database import Database, History
from fsmount.notes.bullets import bullets_in
from fsmount.notes.corrections import lines_of
from fsmount.notes.terms import terms_of
from fsmount.programs.entries import USER
from fsmount.recall.index import Index
from fsmount.recall.indexer import indexer_of
from fsmount.recall.reading import memories_of, read_candidate
from fsmount.recall.restating import Gist, gist_in, is_upheld, restates, sentences_in
from fsmount.runs.sweep import SweepReport
from fsmount.vfs.slots.slot import Slot
from policy.access.patterns import compiled
from policy.addresses import Address
from policy.edits import Kind
from policy.notes.encoding import is_note
from policy.notes.scope import counts_as_note
from policy.notes.secrets import masked_text
from policy.slots import SlotSpec
from policy.units import show_time
from policy.versions import Action, Version

_WAIT_SECONDS = 0.2
_NOTES_COMPARED = 10


class _Record(msgspec.Struct):
    """What is kept for one memory."""

    read_until: int = 0
    """The id of a version."""
    facts: list[tuple[Gist, float]] = []
    """Each with the time at which it was last taken out."""


class _Match(NamedTuple):
    text: str
    said: Gist
    fact: Gist
    time: float


class Retracted(dict[str, str]):
    """Lines that state a forgotten or corrected fact, each with the day on which that was taken out."""

    def applies_to(self, line: str, speaker: str | None, day: str) -> bool:
        """For a line that was said on that `day`. What the user says on a later day holds again."""
        return line in self and (speaker != USER or self[line] >= day)


class Retractions:
    def __init__(self, core: Core) -> None:
        self._core, self._lock, self._known = core, trio.Lock(), dict[Address, _Record]()

    async def among(self, conversations: Address, lines: Collection[str]) -> Retracted:
        """Those `lines` of a mission's conversations that state a fact which its memories have lost."""
        slots, mission = self._core.slots, conversations.names[0]
        if not lines or mission not in slots.config.missions:
            return Retracted()
        memories = memories_of(slots, mission)
        with trio.move_on_after(_WAIT_SECONDS):
            for memory in (memory for memory in memories if memory.traits.remote):
                with contextlib.suppress(OSError):
                    await self._core[History].catch_up(memory.spec.address, trusts_notices=True)
        await self._catch_up([memory.spec for memory in memories])
        facts = [fact for memory in memories for fact in self._known[memory.spec.address].facts]
        matches = await trio.to_thread.run_sync(_matches, lines, facts) if facts else []
        return await _not_upheld(matches, memories) if matches else Retracted()

    async def before_pruning(self, report: SweepReport) -> None:
        if not report.dry_run:
            await self._catch_up([slot.spec for slot in self._core.slots.memories])

    async def _catch_up(self, memories: Sequence[SlotSpec]) -> None:
        async with self._lock:
            for address in {memory.address for memory in memories} - self._known.keys():
                self._known[address] = self._load(address)
            history = self._core[History]
            read = {self._known[memory.address].read_until for memory in memories}
            with contextlib.suppress(OSError):  # What is known so far still holds.
                if read and (history.deferred or read != {await history.run(queries.latest_id)}):
                    await history.read(partial(self._read, memories))

    def _load(self, address: Address) -> _Record:
        with suppress_unreadable(), contextlib.suppress(ValueError):
            return msgspec.json.decode((self._core.store.state / _file(address)).read_bytes(), type=_Record)
        return _Record()

    def _read(self, memories: Sequence[SlotSpec], db: Database) -> None:
        latest = queries.latest_id(db)
        for memory in memories:
            known = self._known[memory.address]
            after = known.read_until if known.read_until <= latest else 0  # Else history is a new one.
            found = dict(_taken_out(db, memory, after)) if after < latest else {}
            if found:
                known.facts = list((dict(known.facts) | found).items())
                saved = msgspec.json.encode(_Record(latest, known.facts))
                self._core.store.save(_file(memory.address), saved, durable=True)
            known.read_until = latest


def _file(address: Address) -> str:
    return f"retracted/{address}.json"


def _taken_out(db: Database, memory: SlotSpec, after: int) -> Iterator[tuple[Gist, float]]:
    """The bullets that notes have lost since a version. Undated ones count only in injected notes."""
    inject, changes = compiled(memory.rules.inject), defaultdict[str, list[Version]](list)
    for version in queries.stored_under(db, db.ciphers[memory.address], after, ()):
        if version.action not in (Action.APPEND, Action.CHMOD, Action.STRAY):
            changes[version.path].append(version)
    for path, versions in changes.items():
        if not (inject.matches(path) or (is_note(path) and counts_as_note(path))):
            continue
        past = [one for one in queries.of_path(db, memory.address, path) if one.action is not Action.STRAY]
        new, kept = {version.id for version in versions}, None
        for before, change in reversed(list(pairwise(past))):
            if change.id in new:
                kept = set(_lines(db, past[-1])) if kept is None else kept
                lost = [line for line in _lines(db, before) if line not in kept]
                kept.update(lost)
                for bullet in bullets_in(lost):
                    if (bullet.date or inject.matches(path)) and (
                        gist := gist_in(masked_text(f"- {bullet.text}"))
                    ):
                        yield gist, change.time


def _lines(db: Database, version: Version) -> list[str]:
    if version.kind is not Kind.FILE or version.content is None:
        return []
    return lines_of(queries.content(db, version.content, db.ciphers[version.slot]))


def _matches(texts: Collection[str], facts: Sequence[tuple[Gist, float]]) -> list[_Match]:
    return [
        _Match(text, said, fact, time)
        for text in texts
        for said in set(map(gist_in, sentences_in(text)))
        for fact, time in facts
        if restates(said, fact)
    ]


async def _not_upheld(matches: Sequence[_Match], memories: Sequence[Slot]) -> Retracted:
    words = {word for match in matches for word in match.said & match.fact}
    terms = {term for text in {match.text for match in matches} for term in terms_of(text)}
    query = sorted(term for term in terms if gist_in(term) & words) or sorted(terms)
    lines = [line for memory in memories for line in await _lines_about(memory, query)]

    def latest() -> Retracted:
        present = [gist for gist in map(gist_in, lines) if gist & words]
        return Retracted(
            (text, show_time(time)[:10])
            for text, said, fact, time in sorted(matches, key=lambda match: match.time)
            if not is_upheld(said, fact, present)
        )

    return await trio.to_thread.run_sync(latest)


async def _lines_about(memory: Slot, terms: Sequence[str]) -> list[str]:
    """What the memory says now. A fact may have been put back, or only moved to another note."""
    question, lines = partial(Index.best, words=terms, limit=_NOTES_COMPARED, is_quick=True), list[str]()
    found, _ = await indexer_of(memory).ask(question, _WAIT_SECONDS)
    for path, part, _ in found.best if found else ():
        with contextlib.suppress(OSError):
            note = await read_candidate(memory, path, part)
            lines += [
                *note.lines,
                *(bullet.fact for bullet in bullets_in(note.lines) if bullet.line_count > 1),
            ]
    return lines
