"""`slotfs remember`."""

from fsmount.cli.options import AS_JSON, MEMORY, MISSION, Command, argument, option
from fsmount.daemon.call import Call
from fsmount.notes.facts import LARGEST_TEXT
from fsmount.notes.operations import change_facts, print_change


@Command("For agents", for_agents=True)
async def remember(
    call: Call,
    words: list[str] = argument("TEXT", "The fact. `-` reads standard input."),
    replaces: str | None = option("--replaces", "WORDS", "Take out the one bullet that holds these."),
    slot: str | None = MEMORY,
    mission: str | None = MISSION,
    as_json: bool = AS_JSON,
) -> None:
    """Add one dated line to a memory's memory.md.

    Example: slotfs remember "The staging database needs the VPN"
    """
    done = await change_facts(call, slot, mission, call.text_of(words, LARGEST_TEXT), replaces)
    print_change(call, done, "remembered", as_json=as_json)
