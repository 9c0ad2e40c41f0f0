"""`remember` and `forget`, as their commands and their tools share them."""

from fsmount.daemon.call import Call
from fsmount.notes.already_injected import note_injected
from fsmount.notes.facts import LONGEST_WORDS
from fsmount.notes.forget import correct
from fsmount.notes.remember import Remembered, remember
from fsmount.runs.live import Runs
from policy.errors import SlotfsError
from policy.names import SANDBOX_SLOTS
from policy.text import decode, unwrapped


async def change_facts(
    call: Call, slot: str | None, mission: str | None, text: bytes | None, replaces: str | None
) -> Remembered:
    """Add `text`, take out the bullet that holds the words of `replaces`, or both."""
    root, caller = await call.slot(slot, mission), call.caller
    if (draft := call.core[Runs].draft_of(caller.run)) and draft[0] == root.slot.spec.name:
        raise SlotfsError(
            f"{SANDBOX_SLOTS}/{draft[0]} is a plain folder in this run. Edit its files directly."
        )
    with call.changing(root, "remember"):
        note_injected(call.core[Runs].records, caller.run, [unwrapped(decode(text or b""))])
        if replaces is None:
            return await remember(root, caller, text or b"", call.receipt)
        looks_around = not slot and (caller.is_owner or caller.run)
        around = call.slots(await call.mission(mission)) if looks_around else []
        memories = (call.core.slots.root_of(one).slot for one in around if one.traits.history)
        others = [memory for memory in memories if memory is not root.slot]
        caller = call.as_operation("forget-") if caller.is_owner else caller
        words = replaces[: LONGEST_WORDS + 1].replace("\0", " ")
        done = await correct(root, others, caller, words, text, call.receipt)
        done.undo_id = caller.author.run if caller.is_owner else None
        return done


def print_change(call: Call, done: Remembered, verb: str, *, as_json: bool) -> None:
    if as_json:
        call.out_json(done.to_json(verb))
    else:
        call.write(done.to_text(verb))
