"""`slotfs leave`."""

from fsmount.cli.options import NEEDLESS_YES, Command
from fsmount.cli.output import out
from fsmount.daemon.call import Call
from fsmount.sharing import joining
from fsmount.sharing.commands._places import SLOT
from fsmount.vfs.slots import outside


@Command(
    "Remote memory",
    in_client=lambda slot, yes: out("Not mounted, so this machine has no copies"),
    mounts=False,
)
async def leave(call: Call, slot: str = SLOT, yes: bool = NEEDLESS_YES) -> None:
    """Drop this machine's copies of a remote memory, and stop following it. The database keeps everything.

    Example: slotfs leave missions/analyst
    """
    await outside.leave(root := await joining.remote_memory(call.core, slot))
    call.out(f"Left {root.slot.spec.address}. `slotfs mount` or an edit of the config joins again.")
