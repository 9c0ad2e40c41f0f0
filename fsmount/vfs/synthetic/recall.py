"""`recall`: the one implementation behind `.slot/recall/`, the command and the tool."""

import contextlib
from collections.abc import Sequence
from functools import partial, reduce

import trio

from backends.index import Found, best_passages
from fsmount.protocol import Recall
from fsmount.vfs.nodes import Node
from fsmount.vfs.observers.indexer import Indexer
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import changes
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import QueryFolder, Text, check_quoting
from policy.access.decision import Act, recall_scope
from policy.addresses import SlotPath
from policy.callers import Caller
from policy.notes.screening import screened
from policy.recall.forms import Term
from policy.recall.hits import LARGEST_BUDGET, Recalled
from policy.recall.ranking import Candidate, Census, Selection
from policy.recall.terms import LARGEST_NOTE, folded, terms_of
from policy.text import decode
from policy.units import KIB

_WAIT_SECONDS = 4.0
# The best notes are read whole: the first few at any size, and more while they are small in all.
_FEWEST_NOTES, _MOST_NOTES, _ENOUGH_BYTES = 10, 100, 160 * KIB


async def recall(slots: SlotRegistry, asked: Slot, caller: Caller, request: Recall) -> Recalled:
    """`asked` is the slot through which the caller has come."""
    scope = recall_scope(caller, slots.config, asked.spec, request.mission, request.only, request.everything)
    memories, terms = [slots.root_of(address).slot for address in scope], terms_of(request.query)
    if not (terms and memories):
        return Recalled([])
    found: list[tuple[float, str, Slot]] = []
    incomplete: list[Slot] = []
    censuses: list[Census] = []

    async def search(slot: Slot) -> None:
        (best, census), is_complete = await _best_notes(slots.indexes.of(slot), terms)
        censuses.append(census)
        # Scores of different indexes do not compare: in a small one, no word is rare.
        found.extend((score / best[0][1], path, slot) for path, score in best)
        incomplete.extend(() if is_complete else [slot])

    for slot in memories:
        slot.check(caller, Act.READ, "")
        await check_quoting(slot, caller)
    async with trio.open_nursery() as nursery:
        for slot in memories:
            nursery.start_soon(search, slot)
    found.sort(key=lambda entry: (-entry[0], entry[2].spec.address))
    notes = await _read(found, max(_FEWEST_NOTES, len(memories)))
    reply = Recalled([], not incomplete, by_address=request.everything)
    selection = Selection(notes, request.limit, min(request.budget, LARGEST_BUDGET), reply)
    reply = await trio.to_thread.run_sync(best_passages, notes, reduce(Census.joined, censuses), selection)
    for hit in reply.hits:
        await slots.root_of(hit.slot).slot.emit(changes.Recalled(caller, hit.path))
    return reply


async def _best_notes(indexer: Indexer, terms: Sequence[str]) -> tuple[Found, bool]:
    deadline = trio.current_time() + _WAIT_SECONDS
    for _ in range(2):  # The first try may find the index damaged.
        is_complete = False
        with trio.move_on_at(deadline), contextlib.suppress(OSError):
            is_complete = await indexer.settle()
        if (best := await indexer.best(terms, _MOST_NOTES)) is not None:
            return best, is_complete
    return Found([], Census(0, [0] * len(terms), [Term(frozenset([folded(t)])) for t in terms])), False


async def _read(found: Sequence[tuple[float, str, Slot]], fewest: int) -> list[Candidate]:
    notes: list[Candidate] = []
    size = 0
    for _, path, slot in found[:_MOST_NOTES]:
        if size > _ENOUGH_BYTES and len(notes) >= fewest:
            break
        with contextlib.suppress(OSError):
            st, data = await slot.backend.peek(path, 0, LARGEST_NOTE)
            lines = decode(screened(data, slot.spec.rules)).replace("\r\n", "\n").split("\n")
            notes.append(Candidate(SlotPath(slot.spec.address, path), lines, st.st_mtime_ns))
            size += len(data)
    return notes


class RecallFolder(QueryFolder):
    """Any name in it is a query, and the file's content is the reply."""

    slot: Slot

    def __init__(self, slot: Slot, slots: SlotRegistry) -> None:
        super().__init__(slot, slots.cache)
        self._slots = slots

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
        return (await recall(self._slots, self.slot, caller, Recall(query))).render().encode()
