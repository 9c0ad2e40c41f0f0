"""`recall`: the one implementation behind `.slot/recall/`, the command and the tool."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from functools import partial, reduce
from typing import NamedTuple

import trio

from fsmount.daemon.core import Core
from fsmount.notes.bullets import date_of
from fsmount.notes.terms import LONGEST_QUERY, folded, terms_of, words_of
from fsmount.recall.forms import Term
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, LARGEST_BUDGET, Hit, Recalled
from fsmount.recall.index import Found, Index, ranked_lines
from fsmount.recall.indexer import indexer_of
from fsmount.recall.listing import what_was_done
from fsmount.recall.merging import merged
from fsmount.recall.periods import ALWAYS, Period, period_in
from fsmount.recall.quoting import note_recalled, with_marks
from fsmount.recall.ranking import Candidate, CorpusStats, Ranking
from fsmount.recall.reading import read_candidate
from fsmount.recall.selection import Selection
from fsmount.recall.wording import is_everyday
from fsmount.vfs.nodes import Node
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import QueryFolder, Text, check_quoting
from policy.access.decision import Act, recall_scope
from policy.addresses import Address
from policy.callers import Caller
from policy.units import KIB


class Effort(NamedTuple):
    seconds: float
    """How long it waits for an index."""
    fewest: int
    """The best notes are read whole: this many at any size, and more while they are within `enough` bytes."""
    enough: int
    is_quick: bool = False


_THOROUGH, _MOST_NOTES = Effort(4.0, 10, 160 * KIB), 100
_GIT_SECONDS = 1.0
_PATH = re.compile(r"""[`'"]?(\S{0,1000}[./]\S{0,255}\w|[A-Z]\w*file)[`'"]?\??""")
_LINE_NUMBER = re.compile(r"(?<=\w)(?::\d+(?:-\d+)?)+(?!\w)")
_OF_CHANGES = re.compile(r"(?i)(?:conversation|edit|modif|touch)[a-z]*\W*")
_NOTES_ON_A_FILE = 3


class Query(NamedTuple):
    words: str
    period: Period = ALWAYS
    zone: tzinfo | None = None
    is_literal: bool = False
    """Whether words for a time and a file's path are only words."""


async def recall(
    core: Core,
    scope: Sequence[Address],
    caller: Caller,
    query: Query,
    limit: int = DEFAULT_LIMIT,
    budget: int = DEFAULT_BUDGET,
    *,
    by_address: bool = False,
) -> Recalled:
    slots, budget = core.slots, min(budget, LARGEST_BUDGET)
    if not (scope := slots.present(scope)):
        return Recalled([])

    async def passages(query: Query, reply: Recalled) -> Recalled:
        if not (terms := terms_of(query.words)):
            return reply
        ranking, _, is_complete = await search(
            slots, scope, caller, terms, _THOROUGH, query.period, query.zone
        )
        selection = Selection(ranking.notes, limit, budget, reply._replace(is_complete=is_complete))
        return await trio.to_thread.run_sync(selection.choose, ranking.scores)

    narrowed, reply = query, Recalled([], by_address=by_address)
    if query.period == ALWAYS and not query.is_literal:
        narrowed = Query(*period_in(query.words[:LONGEST_QUERY], query.zone), query.zone)
    particular = [
        word
        for word in _LINE_NUMBER.sub("", narrowed.words[:LONGEST_QUERY]).split()
        if _PATH.fullmatch(word) or not (_OF_CHANGES.fullmatch(word) or all(map(is_everyday, words_of(word))))
    ]
    if narrowed.period != ALWAYS and not (particular or (query.words.strip() and query.period != ALWAYS)):
        reply = await _listed(slots, scope, caller, narrowed, "", limit, reply)
    else:
        reply = await passages(narrowed, reply)
    if len(particular) == 1 and (file := _PATH.fullmatch(particular[0])) and not query.is_literal:
        changes = await _listed(slots, scope, caller, narrowed, file[1], limit, reply)
        name = os.path.basename(file[1])
        notes = [hit for hit in reply.hits if not hit.speaker and name in hit.text][:_NOTES_ON_A_FILE]
        reply = changes._replace(hits=[*notes, *changes.hits][:limit]) if changes.hits else reply
    if not reply.hits and narrowed is not query and narrowed.period != ALWAYS and particular:
        reply = await passages(narrowed._replace(period=ALWAYS), reply._replace(is_other_time=True))
    reply = reply._replace(hits=await with_marks(core, reply.hits, _GIT_SECONDS)).within(budget)
    await note_recalled(slots, caller, reply.hits)
    return reply


async def _listed(
    slots: SlotRegistry,
    scope: Sequence[Address],
    caller: Caller,
    query: Query,
    file: str,
    limit: int,
    reply: Recalled,
) -> Recalled:
    """What was done in the query's period, or to the `file`."""
    hits: list[Hit] = []
    for slot in (slots.root_of(address).slot for address in sorted(scope)):
        await check_reading(slot, caller)
        done, is_complete = await what_was_done(
            slot, query.period, limit + 1, _THOROUGH.seconds, file, query.zone
        )
        hits, reply = hits + done, reply._replace(is_complete=reply.is_complete and is_complete)
    hits.sort(key=lambda hit: hit.date or "", reverse=True)
    return reply._replace(hits=hits[:limit], too_long=None, is_list=True, is_cut=len(hits) > limit)


async def check_reading(slot: Slot, caller: Caller) -> None:
    slot.check(caller, Act.READ, "")
    await check_quoting(slot, caller)


async def search(
    slots: SlotRegistry,
    scope: Sequence[Address],
    caller: Caller,
    terms: Sequence[str],
    effort: Effort,
    period: Period = ALWAYS,
    zone: tzinfo | None = None,
) -> tuple[Ranking, CorpusStats, bool]:
    """The last is whether every index was complete."""
    results: dict[Slot, tuple[Found, bool]] = {}
    question = partial(Index.best, words=terms, limit=_MOST_NOTES, is_quick=effort.is_quick, period=period)

    async def ask(slot: Slot) -> None:
        best, is_complete = await indexer_of(slot).ask(question, effort.seconds, is_quick=effort.is_quick)
        results[slot] = best or Found([], _empty_stats(terms)), is_complete

    def is_in_time(note: Candidate, line: int) -> bool:
        if period == ALWAYS or note.turns:
            return period == ALWAYS or period.holds(note.turns[line].time)
        day = date_of(note.lines[line])
        return period.holds_day(day, zone) if day else period.holds(note.changed_ns / 1e9)

    asked = [slots.root_of(address).slot for address in sorted(scope)]
    for slot in asked:
        await check_reading(slot, caller)
    async with trio.open_nursery() as nursery:
        for slot in asked:
            nursery.start_soon(ask, slot)
    rankings = []
    for is_said in (False, True):
        found = {slot: results[slot][0] for slot in asked if slot.traits.imported == is_said}
        stats = reduce(CorpusStats.joined, (one.stats for one in found.values()), _empty_stats(terms))
        # A conversation's parts are small, so the index has done more of the choosing.
        notes = await _read(
            found, effort._replace(enough=effort.enough // 3) if is_said else effort, is_in_time
        )
        ranking = await trio.to_thread.run_sync(ranked_lines, notes, stats) if notes else Ranking([], {}, {})
        scores = {
            unit: score for unit, score in ranking.scores.items() if is_in_time(notes[unit.note], unit.line)
        }
        rankings.append(ranking._replace(scores=scores))
    stats = reduce(CorpusStats.joined, (found.stats for found, _ in results.values()))
    return merged(rankings[0], rankings[1], stats, terms), stats, all(done for _, done in results.values())


def _empty_stats(terms: Sequence[str]) -> CorpusStats:
    return CorpusStats(0, [0] * len(terms), [Term(frozenset([folded(term)])) for term in terms])


async def _read(
    found: Mapping[Slot, Found], effort: Effort, is_wanted: Callable[[Candidate, int], bool]
) -> list[Candidate]:
    # Scores of different indexes do not compare: in a small one, no word is rare.
    ordered = sorted(
        (
            (score / best[0][2], slot, path, part)
            for slot, (best, _) in found.items()
            for path, part, score in best
        ),
        key=lambda entry: -entry[0],
    )
    notes: list[Candidate] = []
    size = 0
    for _, slot, path, part in ordered[:_MOST_NOTES]:
        if size > effort.enough and len(notes) >= max(effort.fewest, len(found)):
            break
        with contextlib.suppress(OSError):
            note = await read_candidate(slot, path, part)
            if any(is_wanted(note, line) for line in range(len(note.lines))):
                notes.append(note)
                size += sum(map(len, note.lines))
    return notes


class RecallFolder(QueryFolder):
    """Any name in it is a query, and the file's content is the reply."""

    slot: Slot

    def __init__(self, slot: Slot, core: Core) -> None:
        super().__init__(slot, core.slots.cache)
        self._core = core

    async def names(self) -> Sequence[str]:
        return ()

    async def has(self, name: str) -> bool:
        return True

    def make(self, name: str) -> Node:
        self.asked(name)
        return Text(partial(self._reply, name), self.slot)

    async def _reply(self, query: str, caller: Caller | None) -> bytes:
        if caller is None:  # Nobody needs its size, so a lookup searches nothing.
            return b""
        scope = recall_scope(caller, self._core.slots.config, self.slot.spec.address)
        return (await recall(self._core, scope, caller, Query(query))).render().encode()
