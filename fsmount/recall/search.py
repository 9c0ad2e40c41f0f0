"""Searching several slots for some words: their indexes pick notes, whose lines are then ranked."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import tzinfo
from functools import partial, reduce
from typing import NamedTuple

import trio

from backends.concurrency import concurrently
from fsmount.notes.bullets import date_of
from fsmount.notes.terms import folded
from fsmount.recall.forms import Term
from fsmount.recall.index import Found, Index, ranked_lines
from fsmount.recall.indexer import indexer_of
from fsmount.recall.merging import merged
from fsmount.recall.periods import ALWAYS, Period
from fsmount.recall.ranking import Candidate, CorpusStats, Ranking
from fsmount.recall.reading import read_candidate
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import check_reading
from policy.addresses import Address
from policy.callers import Caller


class Effort(NamedTuple):
    seconds: float
    """How long it waits for an index."""
    fewest: int
    """The best notes are read whole: this many at any size, and more while they are within `enough` bytes."""
    enough: int
    is_quick: bool = False


_MOST_NOTES = 100


async def readable(registry: SlotRegistry, scope: Iterable[Address], caller: Caller) -> list[Slot]:
    """Those of the `scope` that exist. Raises a Refusal unless the caller may read them all."""
    slots = [registry.root_of(address).slot for address in sorted(registry.present(scope))]
    for slot in slots:
        await check_reading(slot, caller)
    return slots


async def search(
    slots: Sequence[Slot],
    terms: Sequence[str],
    effort: Effort,
    period: Period = ALWAYS,
    zone: tzinfo | None = None,
) -> tuple[Ranking, CorpusStats, bool]:
    """The last is whether every index was complete."""
    question = partial(Index.best, words=terms, limit=_MOST_NOTES, is_quick=effort.is_quick, period=period)
    nothing = CorpusStats(0, [0] * len(terms), [Term(frozenset([folded(term)])) for term in terms])
    found, complete = dict.fromkeys(slots, Found([], nothing)), dict[Slot, bool]()

    async def ask(slot: Slot) -> None:
        best, complete[slot] = await indexer_of(slot).ask(question, effort.seconds, is_quick=effort.is_quick)
        found[slot] = best or found[slot]

    def is_in_time(note: Candidate, line: int) -> bool:
        if period == ALWAYS or note.turns:
            return period == ALWAYS or period.holds(note.turns[line].time)
        day = date_of(note.lines[line])
        return period.holds_day(day, zone) if day else period.holds(note.changed_ns / 1e9)

    async def ranked(among: Mapping[Slot, Found], effort: Effort) -> Ranking:
        if not (notes := await _read(among, effort, is_in_time)):
            return Ranking([], {}, {})
        stats = reduce(CorpusStats.joined, (one.stats for one in among.values()), nothing)
        _, scores, held = await trio.to_thread.run_sync(ranked_lines, notes, stats)
        timely = {unit: score for unit, score in scores.items() if is_in_time(notes[unit.note], unit.line)}
        return Ranking(notes, timely, held)

    await concurrently(ask, slots)
    notes = await ranked({slot: found[slot] for slot in slots if not slot.traits.imported}, effort)
    # A conversation's parts are small, so the index has done more of the choosing.
    less = effort._replace(enough=effort.enough // 3)
    said = await ranked({slot: found[slot] for slot in slots if slot.traits.imported}, less)
    stats = reduce(CorpusStats.joined, (one.stats for one in found.values()), nothing)
    return merged(notes, said, stats, terms), stats, all(complete.values())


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
