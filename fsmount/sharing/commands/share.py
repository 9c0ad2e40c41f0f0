"""`slotfs share`."""

from fsmount.cli.options import YES, Command, argument, flag
from fsmount.daemon.call import Call
from fsmount.sharing import joining
from fsmount.sharing.commands import _git
from fsmount.sharing.commands._places import KEY_FILE, URL, URL_ENV, place_of, report
from fsmount.sharing.git.syncing import GitLinks
from policy.addresses import SHARED, Address, resolve_slot
from policy.errors import SlotfsError
from policy.names import MISSION_SLOT


@Command("Remote memory")
async def share(
    call: Call,
    slot: str | None = argument("[SLOT]", "By default the memory of the current project's mission."),
    git: str | None = _git.GIT,
    everything: bool = _git.ALL,
    url: str | None = URL,
    url_env: str | None = URL_ENV,
    key_file: str | None = KEY_FILE,
    history: bool = flag("--history", "Send its earlier versions too, with all that was deleted."),
    yes: bool = YES,
) -> None:
    """Share a memory through a git remote, or move it into PostgreSQL, and say how others join it.

    Example: slotfs share --git origin
    """
    _git.refuse_mixed(git, everything, slot, url, url_env, key_file)
    asks = not (yes or call.is_confirmed)
    if git is not None and everything:
        return await _git.link_all(call, git, is_sharing=True, with_history=history, asks=asks)
    if git is not None:
        return await _git.share(call, slot, git, with_history=history, asks=asks)
    place, mission = place_of(call, url=url, url_env=url_env, key_file=key_file), await call.mission()
    address = resolve_slot(
        slot or MISSION_SLOT, call.core.slots.config.memories, None if slot else mission, "memory"
    )
    if link := call.core[GitLinks].link_of(address):
        raise SlotfsError(f"{address} is shared through {link.record.url}. First: slotfs leave {address}")
    if address == Address.of(SHARED, "me") and asks:
        call.confirm(f"{address} is your personal memory. Share it with everyone who has the key?")
    return await report(call, await joining.share(call.core, address, place, with_history=history))
