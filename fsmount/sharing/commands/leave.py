"""`slotfs leave`."""

import glob

from fsmount.cli.options import NEEDLESS_YES, Command, argument, flag
from fsmount.cli.output import out
from fsmount.daemon.call import Call
from fsmount.host.places import find_places
from fsmount.sharing import joining
from fsmount.sharing.git.syncing import GitLinks
from fsmount.vfs.slots import outside
from policy.errors import SlotfsError, UsageError
from policy.names import STATE_FOLDER


def _when_stopped(slot: str | None, everything: bool, yes: bool) -> None:
    if glob.glob("*", root_dir=f"{find_places().home}/{STATE_FOLDER}/git"):
        raise SlotfsError("Not mounted, so nothing was left. Run `slotfs mount`, and leave again.")
    out("Not mounted, so this machine has no copies")


@Command("Remote memory", in_client=_when_stopped, mounts=False)
async def leave(
    call: Call,
    slot: str | None = argument("[SLOT]", "By default the memory of the current project's mission."),
    everything: bool = flag("--all", "All that `share --all` or `join --all` has taken, and later projects."),
    yes: bool = NEEDLESS_YES,
) -> None:
    """Stop following a shared memory. From git its notes stay here; of a database's, the copies are dropped.

    Example: slotfs leave missions/analyst
    """
    links = call.core[GitLinks]
    if everything:
        if slot or not any(remote.record.takes_all for remote in links.remotes.values()):
            raise UsageError("--all takes no SLOT, and needs a `share --all` or `join --all` before it.")
        for remote in links.remotes.values():
            remote.record.takes_all = False
            remote.save()
        leaving = [link for link in links.all.values() if not link.is_for_team]
    else:
        address = (root := await call.slot(slot, keeps=False)).slot.spec.address
        if (link := links.link_of(address)) is None:
            await joining.replica_of(call.core, address)  # It refuses a local memory.
            await outside.leave(root)
            call.out(f"Left {address}. `slotfs mount` or an edit of the config joins again.")
            return
        leaving = [link]
    for link in leaving:
        link.record.has_left = True
        link.save()
        call.out(f"Left {link.address}. Its notes stay here, and on the branch {link.record.branch}.")
    await links.drop_unused_remotes()
