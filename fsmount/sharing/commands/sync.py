"""`slotfs sync`."""

from fsmount.cli.options import Command, argument
from fsmount.daemon.call import Call
from fsmount.sharing.git.syncing import GitLinks
from policy.errors import SlotfsError


@Command("Remote memory")
async def sync(call: Call, slot: str | None = argument("[SLOT]", "By default all that are shared.")) -> None:
    """Exchange changes with the git remotes now. That also happens by itself.

    Example: slotfs sync
    """
    links = call.core[GitLinks]
    address = slot and (await call.slot(slot, keeps=False)).slot.spec.address
    if not [link for link in links.active if address in (None, link.address)]:
        raise SlotfsError(
            f"{address or 'No memory'} is{' not' * bool(address)} shared through git. See `slotfs share`."
        )
    links.variables = call.environment()
    await links.sync([links.all[address]] if address else None)
    problems = []
    for link in (link for link in links.active if address in (None, link.address)):
        if problem := links.problem_of(link):
            problems.append(f"{link.address}: {problem}")
        else:
            call.out(f"Synced {link.address} with {link.record.url}")
        call.warn(map(str, link.withheld.values()))
    if problems:
        raise SlotfsError("Not everything was synced. Nothing is lost, and it is tried again.", problems)
