"""`recall`: the one implementation behind `.slot/recall/`, the command and the tool."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import trio

from fsmount.daemon.core import Core
from fsmount.notes.terms import folded, terms_of
from fsmount.recall.forms import Term
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, LARGEST_BUDGET, Recalled
from fsmount.recall.index import Found, ranked_lines
from fsmount.recall.indexer import Indexer, indexer_of
from fsmount.recall.merging import merged
from fsmount.recall.quoting import note_recalled, with_marks
from fsmount.recall.ranking import Candidate, CorpusStats, Ranking
from fsmount.recall.reading import read_candidate
from fsmount.recall.selection import Selection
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


async def recall(
    core: Core,
    scope: Sequence[Address],
    caller: Caller,
    query: str,
    limit: int = DEFAULT_LIMIT,
    budget: int = DEFAULT_BUDGET,
    *,
    by_address: bool = False,
) -> Recalled:
    slots = core.slots
    if not ((scope := slots.present(scope)) and (terms := terms_of(query))):
        return Recalled([])
    ranking, _, is_complete = await search(slots, scope, caller, terms, _THOROUGH)
    reply = Recalled([], is_complete, by_address=by_address)
    selection = Selection(ranking.notes, limit, min(budget, LARGEST_BUDGET), reply)
    reply = await trio.to_thread.run_sync(selection.choose, ranking.scores)
    reply = reply._replace(hits=await with_marks(core, reply.hits, _GIT_SECONDS)).within(budget)
    await note_recalled(slots, caller, reply.hits)
    return reply


async def search(
    slots: SlotRegistry,
    scope: Sequence[Address],
    caller: Caller,
    terms: Sequence[str],
    effort: Effort,
    without: str = "",
) -> tuple[Ranking, CorpusStats, bool]:
    """The last is whether every index was complete. `without` is a conversation's page to pass over."""
    results: dict[Slot, tuple[Found, bool]] = {}

    async def ask(slot: Slot) -> None:
        results[slot] = await _best_notes(indexer_of(slot), terms, effort)

    asked = [slots.root_of(address).slot for address in sorted(scope)]
    for slot in asked:
        slot.check(caller, Act.READ, "")
        await check_quoting(slot, caller)
    async with trio.open_nursery() as nursery:
        for slot in asked:
            nursery.start_soon(ask, slot)
    rankings = []
    for is_said in (False, True):
        found = {slot: results[slot][0] for slot in asked if slot.traits.imported == is_said}
        stats = reduce(CorpusStats.joined, (one.stats for one in found.values()), _empty_stats(terms))
        # A conversation's parts are small, so the index has done more of the choosing.
        notes = await _read(found, effort._replace(enough=effort.enough // 3) if is_said else effort, without)
        rankings.append(
            await trio.to_thread.run_sync(ranked_lines, notes, stats) if notes else Ranking([], {}, {})
        )
    stats = reduce(CorpusStats.joined, (found.stats for found, _ in results.values()))
    return merged(rankings[0], rankings[1], stats, terms), stats, all(done for _, done in results.values())


def _empty_stats(terms: Sequence[str]) -> CorpusStats:
    return CorpusStats(0, [0] * len(terms), [Term(frozenset([folded(term)])) for term in terms])


async def _best_notes(indexer: Indexer, terms: Sequence[str], effort: Effort) -> tuple[Found, bool]:
    deadline = trio.current_time() + effort.seconds
    for _ in range(2):  # The first try may find the index damaged.
        is_complete = False
        with trio.move_on_at(deadline), contextlib.suppress(OSError):
            is_complete = await indexer.settle()
        if (best := await indexer.best(terms, _MOST_NOTES, is_quick=effort.is_quick)) is not None:
            return best, is_complete
    return Found([], _empty_stats(terms)), False


async def _read(found: Mapping[Slot, Found], effort: Effort, without: str) -> list[Candidate]:
    # Scores of different indexes do not compare: in a small one, no word is rare.
    ordered = sorted(
        (
            (score / best[0][2], slot, path, part)
            for slot, (best, _) in found.items()
            for path, part, score in best
            if path != without
        ),
        key=lambda entry: -entry[0],
    )
    notes: list[Candidate] = []
    size = 0
    for _, slot, path, part in ordered[:_MOST_NOTES]:
        if size > effort.enough and len(notes) >= max(effort.fewest, len(found)):
            break
        with contextlib.suppress(OSError):
            notes.append(await read_candidate(slot, path, part))
            size += sum(map(len, notes[-1].lines))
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
        return (await recall(self._core, scope, caller, query)).render().encode()
