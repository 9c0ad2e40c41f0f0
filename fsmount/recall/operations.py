"""`recall`: the one implementation behind the command, the tool and `.slot/recall/`."""

import os
import re
from collections.abc import Sequence
from datetime import tzinfo
from functools import partial

import trio

from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.notes.already_injected import note_injected
from fsmount.notes.terms import LONGEST_QUERY, terms_of, words_of
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, LARGEST_BUDGET, Hit, Recalled
from fsmount.recall.listing import what_was_done
from fsmount.recall.periods import ALWAYS, Period, period_in
from fsmount.recall.quoting import note_recalled, with_marks
from fsmount.recall.search import Effort, readable, search
from fsmount.recall.selection import Selection
from fsmount.recall.wording import is_everyday
from fsmount.runs.live import Runs
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import QueryFolder, Text
from policy.access.decision import recall_scope
from policy.addresses import Address, resolve_slot
from policy.callers import Caller
from policy.errors import SlotfsError
from policy.names import CONVERSATIONS_SLOT, MISSION_SLOT
from policy.units import KIB

_THOROUGH = Effort(4.0, 10, 160 * KIB)
_GIT_SECONDS = 1.0
_PATH = re.compile(r"""[`'"]?(\S{0,1000}[./]\S{0,255}\w|[A-Z]\w*file)[`'"]?\??""")
_LINE_NUMBER = re.compile(r"(?<=\w)(?::\d+(?:-\d+)?)+(?!\w)")
_OF_CHANGES = re.compile(r"(?i)(?:conversation|edit|modif|touch)[a-z]*\W*")
_NOTES_ON_A_FILE = 3


async def recall_for(
    call: Call,
    query: str,
    limit: int,
    budget: int,
    *,
    slot: str | None = None,
    mission: str | None = None,
    everything: bool = False,
    period: Period | None = None,
) -> Recalled:
    """In the caller's slots, or the one that is named. The owner may name any, or search `everything`."""
    core, chosen, is_free = call.core, await call.mission(mission), call.is_owner and not call.caller.run
    if everything and not is_free:
        raise SlotfsError("Only the owner may search all memories, and not inside a run. Drop --all.")
    is_anywhere = everything or (is_free and slot not in (None, MISSION_SLOT, CONVERSATIONS_SLOT))
    if is_anywhere:
        scope = list(core.slots.config.searchable)
    elif call.is_owner or call.caller.run:
        scope = list(core.slots.config.mission(chosen).readable)
    else:
        scope = call.slots(chosen)
    scope = [resolve_slot(slot, scope, None if is_anywhere else chosen, "memory")] if slot else scope
    found = await recall(core, scope, call.caller, query, limit, budget, period, call.zone, everything)
    note_injected(core[Runs].records, call.caller.reads_for, (hit.text for hit in found.hits))
    return found


async def recall(
    core: Core,
    scope: Sequence[Address],
    caller: Caller,
    query: str,
    limit: int = DEFAULT_LIMIT,
    budget: int = DEFAULT_BUDGET,
    given: Period | None = ALWAYS,
    zone: tzinfo | None = None,
    by_address: bool = False,
) -> Recalled:
    """If no period is `given`, the query is only words. With ALWAYS, it may name a time itself."""
    slots, budget = await readable(core.slots, scope, caller), min(budget, LARGEST_BUDGET)
    words, period = period_in(query[:LONGEST_QUERY], zone) if given == ALWAYS else (query, given or ALWAYS)
    names_a_time, particular = given == ALWAYS and period != ALWAYS, _particular_words(words)

    async def passages(period: Period, reply: Recalled) -> Recalled:
        if not (terms := terms_of(words)):
            return reply
        ranking, _, is_complete = await search(slots, terms, _THOROUGH, period, zone)
        selection = Selection(ranking.notes, limit, budget, reply._replace(is_complete=is_complete))
        return await trio.to_thread.run_sync(selection.choose, ranking.scores)

    async def listed(file: str, reply: Recalled) -> Recalled:
        """What was done in the period, or to the `file`."""
        hits: list[Hit] = []
        for slot in slots:
            done, is_complete = await what_was_done(slot, period, limit + 1, _THOROUGH.seconds, file, zone)
            hits, reply = hits + done, reply._replace(is_complete=reply.is_complete and is_complete)
        hits.sort(key=lambda hit: hit.date or "", reverse=True)
        return reply._replace(hits=hits[:limit], too_long=None, is_list=True, is_cut=len(hits) > limit)

    reply = Recalled([], by_address=by_address)
    is_only_a_time = not particular if names_a_time else period != ALWAYS and not query.strip()
    reply = await (listed("", reply) if is_only_a_time else passages(period, reply))
    if given and len(particular) == 1 and (file := _PATH.fullmatch(particular[0])):
        changes, name = await listed(file[1], reply), os.path.basename(file[1])
        notes = [hit for hit in reply.hits if not hit.speaker and name in hit.text][:_NOTES_ON_A_FILE]
        reply = changes._replace(hits=[*notes, *changes.hits][:limit]) if changes.hits else reply
    if names_a_time and particular and not reply.hits:
        reply = await passages(ALWAYS, reply._replace(is_other_time=True))
    reply = reply._replace(hits=await with_marks(core, reply.hits, _GIT_SECONDS)).within(budget)
    await note_recalled(core.slots, caller, reply.hits)
    return reply


def _particular_words(query: str) -> list[str]:
    """Without those that could stand in any question about what was done."""
    return [
        word
        for word in _LINE_NUMBER.sub("", query[:LONGEST_QUERY]).split()
        if _PATH.fullmatch(word) or not (_OF_CHANGES.fullmatch(word) or all(map(is_everyday, words_of(word))))
    ]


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
