"""`recall`, as the commands and the tool share it."""

from fsmount.daemon.call import Call
from fsmount.notes.already_injected import note_injected
from fsmount.recall.hits import Recalled
from fsmount.recall.periods import ALWAYS, Period
from fsmount.recall.search import Query, recall
from fsmount.runs.live import Runs
from policy.addresses import resolve_slot
from policy.errors import SlotfsError
from policy.names import CONVERSATIONS_SLOT, MISSION_SLOT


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
    """In the caller's slots, or the one that is named. The owner may name any, or search `everything`.

    Without a `period`, the query is only words. With ALWAYS, it may name a time itself.
    """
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
    asked = Query(query, period or ALWAYS, call.zone, is_literal=period is None)
    found = await recall(core, scope, call.caller, asked, limit, budget, by_address=everything)
    note_injected(core[Runs].records, call.caller.reads_for, (hit.text for hit in found.hits))
    return found
