"""What stands in for the tree where there is no FUSE. The same rules and observers act."""

import contextlib
import errno
import stat

from backends.anchor import failure
from fsmount import protocol
from fsmount.daemon.services import ROUTER, Services
from fsmount.vfs.slots import service
from fsmount.vfs.slots.changes import Quoted
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from fsmount.vfs.synthetic import rpc
from policy.access.decision import Act
from policy.addresses import Address
from policy.errors import SlotfsError
from policy.names import join
from policy.units import MIB

_LARGEST_READ = 64 * MIB


def _reach(daemon: Services, address: Address) -> SlotRoot:
    if daemon.has_tree or not (daemon.caller.is_owner or daemon.caller.run):
        raise SlotfsError("Only the owner and its runs ask in this way, and only without a tree.")
    if address not in daemon.slots.config.searchable:
        raise SlotfsError(f"There is no {address}. See `slotfs status`.")
    (root := daemon.slots.root_of(address)).slot.check(daemon.caller, Act.READ, "")
    return root


@ROUTER.handles
async def in_slot(daemon: Services, request: protocol.InSlot) -> str:
    root, once = _reach(daemon, request.slot), daemon.receipts.of(request.id)
    file = rpc.RpcFile(daemon.for_slots, root, None)
    return (await file.answer(daemon.caller, request.line.encode(), protocol.Audience.WRITER, once)).decode()


@ROUTER.handles
async def peek(daemon: Services, request: protocol.Peek) -> protocol.Peeked:
    slot, how = _reach(daemon, request.place.slot).slot, request.how
    try:
        async with slot.between_changes():
            path = await resolve(slot, request.place.path, follow_last=how != "lstat")
            found = protocol.Peeked(mode=(st := await slot.backend.stat(path)).st_mode)
            if how == "list":
                found.entries = await _entries(slot, path)
            elif how in ("read", "search"):
                if not stat.S_ISREG(st.st_mode) or st.st_size > _LARGEST_READ:
                    raise failure(errno.EFBIG if stat.S_ISREG(st.st_mode) else errno.EISDIR)
                st, found.data = await slot.backend.peek(path, 0, _LARGEST_READ)
            if how == "read":
                await slot.emit(Quoted(daemon.caller, path, st, is_first_read=False))
            return found
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        return protocol.Peeked(error.errno or errno.EIO)


async def _entries(slot: Slot, folder: str) -> list[tuple[str, int, int, float]]:
    found = []
    for name in await service.names(slot, folder):
        with contextlib.suppress(FileNotFoundError):
            st = await slot.backend.stat(join(folder, name))
            found.append((name, st.st_mode, st.st_size, st.st_mtime_ns / 1e9))
    return found
