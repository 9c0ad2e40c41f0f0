"""`slotfs salvage`."""

from functools import partial

from backends.postgres import transaction
from fsmount.cli.options import AS_JSON, YES, Command
from fsmount.daemon.call import Call
from fsmount.sharing import joining
from fsmount.sharing.commands._places import SLOT
from policy.text import count


@Command("Remote memory")
async def salvage(call: Call, slot: str = SLOT, yes: bool = YES, as_json: bool = AS_JSON) -> None:
    """After rows of a remote memory were damaged: delete those for good, and go on with the rest.

    Example: slotfs salvage missions/analyst
    """
    replica = await joining.replica_of(call.core, slot)
    asks, address, session = not (yes or call.is_confirmed), replica.spec.address, await replica.session()
    nameless, unreadable = await session.run(partial(transaction.salvage, replica.spec, dry_run=asks))
    await session.list_now()
    losses = ", ".join([count(nameless, "row") + " without a readable name", *unreadable])
    if asks:
        call.confirm(f"Delete {losses}, and trust the rest?")
    if as_json:
        call.out_json({"slot": address, "nameless": nameless, "unreadable": unreadable})
    else:
        call.out(f"Deleted {losses}. History may have them: slotfs log {address}")
