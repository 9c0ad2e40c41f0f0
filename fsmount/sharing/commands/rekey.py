"""`slotfs rekey`."""

from fsmount.cli.options import YES, Command
from fsmount.daemon.call import Call
from fsmount.sharing import joining
from fsmount.sharing.commands._places import SLOT, report


@Command("Remote memory", is_repeatable=False)
async def rekey(call: Call, slot: str = SLOT, yes: bool = YES) -> None:
    """Seal a remote memory, its history and its proposals under a new key, as when someone leaves the team.

    Example: slotfs rekey missions/analyst
    """
    if not (yes or call.is_confirmed):
        call.confirm(f"Every other machine loses {slot} until it has the new key. Go ahead?")
    await report(call, await joining.rekey(call.core, slot))
