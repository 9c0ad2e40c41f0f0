"""The notes that every conversation is given, and how long one waits for them."""

import contextlib
import math
import stat

import trio

from fsmount.notes.facts import LARGEST_EDITED
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from policy import remote
from policy.access.patterns import compiled


async def injected_paths(slot: Slot) -> list[str]:
    """The files that the context quotes."""
    inject = compiled(slot.spec.rules.inject)
    entries = slot.backend.scan("", inject.may_match_below)
    return sorted([p async for p, st in entries if not stat.S_ISDIR(st.st_mode) and inject.matches(p)])


async def injected_texts(slot: Slot) -> dict[str, bytes]:
    """By path, as they are stored: those that can be read without a long wait."""
    texts = {}
    with contextlib.suppress(OSError), limited_wait(slot):
        for path in await injected_paths(slot):
            with contextlib.suppress(OSError):
                texts[path] = (await slot.backend.peek(await resolve(slot, path), 0, LARGEST_EDITED))[1]
    return texts


def limited_wait(slot: Slot, seconds: float = math.inf) -> trio.CancelScope:
    """An agent's start waits only so long for a server."""
    return trio.move_on_after(min(seconds, remote.FIRST_ANSWER_SECONDS) if slot.traits.remote else math.inf)
