"""`slotfs share`."""

from fsmount.cli.options import YES, Command, argument
from fsmount.daemon.call import Call
from fsmount.sharing import joining
from fsmount.sharing.commands._places import KEY_FILE, URL, URL_ENV, place_of, report
from policy.addresses import SHARED, Address, resolve_slot
from policy.names import MISSION_SLOT


@Command("Remote memory")
async def share(
    call: Call,
    slot: str | None = argument("[SLOT]", "By default the memory of the current project's mission."),
    url: str | None = URL,
    url_env: str | None = URL_ENV,
    key_file: str | None = KEY_FILE,
    yes: bool = YES,
) -> None:
    """Move a local memory, with its history and proposals, into PostgreSQL, and say how a team joins it.

    Example: slotfs share --url postgresql://me@db.example.com/memory
    """
    place, mission = place_of(call, url=url, url_env=url_env, key_file=key_file), await call.mission()
    address = resolve_slot(
        slot or MISSION_SLOT, call.core.slots.config.memories, None if slot else mission, "memory"
    )
    if address == Address.of(SHARED, "me") and not (yes or call.is_confirmed):
        call.confirm(f"{address} is your personal memory. Share it with everyone who has the key?")
    await report(call, await joining.share(call.core, address, place))
