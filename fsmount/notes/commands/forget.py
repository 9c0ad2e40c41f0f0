"""`slotfs forget`."""

from fsmount.cli.options import AS_JSON, MEMORY, MISSION, Command, argument
from fsmount.daemon.call import Call
from fsmount.notes.operations import change_facts, print_change


@Command("For agents", for_agents=True)
async def forget(
    call: Call,
    words: list[str] = argument("WORDS", "Enough of the bullet to name it."),
    slot: str | None = MEMORY,
    mission: str | None = MISSION,
    as_json: bool = AS_JSON,
) -> None:
    """Take the one bullet that holds some words out of a memory. It can be undone.

    Example: slotfs forget "staging VPN"
    """
    done = await change_facts(call, slot, mission, None, " ".join(words))
    print_change(call, done, "forgotten", as_json=as_json)
