"""The notes that every conversation is given, and how long one waits for them."""

import math
import stat

import trio

from fsmount.vfs.slots.slot import Slot
from policy import remote
from policy.access.patterns import compiled


async def injected_paths(slot: Slot) -> list[str]:
    """The files that the context quotes."""
    inject = compiled(slot.spec.rules.inject)
    entries = slot.backend.scan("", inject.may_match_below)
    return sorted([p async for p, st in entries if not stat.S_ISDIR(st.st_mode) and inject.matches(p)])


def limited_wait(slot: Slot, seconds: float = math.inf) -> trio.CancelScope:
    """An agent's start waits only so long for a server."""
    return trio.move_on_after(min(seconds, remote.FIRST_ANSWER_SECONDS) if slot.traits.remote else math.inf)
