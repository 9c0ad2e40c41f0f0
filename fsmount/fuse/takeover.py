"""Taking over a live mount. A request that the kernel repeats may have been carried out already.

Each is looked at before any is served. One that has taken effect is answered here; one that has only made
something empty is taken back; and the others can be served again as they are.
"""

import contextlib
import errno
import os
import stat
import struct
from collections.abc import Mapping
from typing import Any

from backends.anchor import RENAME_EXCHANGE
from backends.interface import Stat
from backends.journal import MARK, OTHER_MARK, UNANSWERED
from fsmount.fuse import wire
from fsmount.fuse.base import Handlers
from fsmount.fuse.recovery import recover_handles, recover_nodes
from fsmount.fuse.wire import KernelRequest, Opcode
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.file_nodes import FileNode, identity_of
from fsmount.vfs.slots.files import FileHandle
from policy.callers import NOBODY
from policy.errors import SlotfsError

# A request that this many daemons have left unanswered may be what kills them.
_MOST_REPEATS = 4
_OPENING = (Opcode.OPEN, Opcode.OPENDIR, Opcode.CREATE)
_MAKING = (Opcode.CREATE, Opcode.MKDIR, Opcode.MKNOD, Opcode.SYMLINK, Opcode.LINK)
_TYPES_MADE = {Opcode.MKDIR: stat.S_IFDIR, Opcode.SYMLINK: stat.S_IFLNK, Opcode.CREATE: stat.S_IFREG}
_FREEING = (Opcode.FORGET, Opcode.BATCH_FORGET)
_WRITE_HEADER = 40
_FROM_MAPPING = 1
_APPENDED_SINCE = 4 << 20
_Notes = Mapping[int, tuple[int, Any]]


class CannotTakeOver(SlotfsError):
    """No daemon can take this mount over, so the keeper need not start another."""


async def take_over(handlers: Handlers, device: int, kept: Mapping[int, int]) -> None:
    journal = handlers.journal
    settled, requests = journal.get("settled"), _resent(device, is_needed=journal.get("settled") is None)
    journal.set("settled", None)
    await recover_nodes(handlers)
    repeats = journal.get("repeats", {})
    journal.set("repeats", {one.unique: repeats.get(one.unique, 0) + 1 for one in requests or ()})
    writes, exchanges, announcer = [], journal.take("exchange"), journal.get("announcer")
    handlers.table.drop_once_answered += (cell for cell, _ in exchanges.values())
    for request in requests or ():
        _drop_unanswered_handle(handlers, request)
        with contextlib.suppress(OSError):  # After any failure, the request is served as a new one.
            is_void = request.thread == announcer or repeats.get(request.unique, 0) >= _MOST_REPEATS
            if is_void and request.opcode not in _FREEING:
                wire.answer(device, request, error=errno.EIO)
            elif request.opcode == Opcode.WRITE:
                writes.append(request)
            elif await _has_changed_names(handlers, request, exchanges):
                wire.answer(device, request)
    await recover_handles(handlers, kept, settled or {})
    for request in writes:
        with contextlib.suppress(OSError):  # Likewise.
            if written := await _finish_write(handlers, request):
                wire.answer(device, request, struct.pack("I4x", written))
    for number, lookups in (forget for request in requests or () for forget in request.forgets):
        with contextlib.suppress(OSError):  # The node did not outlast the last daemon.
            handlers.inodes.forget(number, lookups)
    if requests is not None:
        wire.resend(device)


def _resent(device: int, *, is_needed: bool) -> list[KernelRequest] | None:
    """The unanswered requests. None on a kernel that cannot repeat them."""
    try:
        wire.resend(device)
        requests = list(wire.read_resent(device))
    except OSError as error:
        if is_needed:
            raise CannotTakeOver(f"The kernel cannot repeat requests ({error.strerror}).") from None
        return None
    if any(request.opcode == Opcode.INIT for request in requests):
        raise CannotTakeOver("The mount had not started.")
    return requests


def _drop_unanswered_handle(handlers: Handlers, request: KernelRequest) -> None:
    """Drop a handle whose number the kernel never got, and so would never release."""
    number, recovered = handlers.journal.words[UNANSWERED], handlers.table.recovered
    if request.opcode in _OPENING and number in recovered and recovered[number][1][1] == request.thread:
        handlers.journal.drop(recovered.pop(number)[0])


async def _stat(folder: Node, name: str) -> Stat | None:
    try:
        if isinstance(folder, FileNode):
            return await folder.slot.backend.stat(folder.child_path(name))
        return (await folder.find(name))[1]
    except FileNotFoundError:
        return None


async def _has_changed_names(handlers: Handlers, request: KernelRequest, exchanges: _Notes) -> bool:
    """Whether the request took effect. The kernel holds the folder's lock, so no other has changed it."""
    if request.opcode in (Opcode.RENAME, Opcode.RENAME2):
        return await _has_renamed(handlers, request, exchanges)
    if request.opcode in _MAKING:
        await _take_back_making(handlers, request)
    if request.opcode not in (Opcode.UNLINK, Opcode.RMDIR):
        return False
    folder, name = handlers.nodes[request.node], request.names[0]
    node = folder.children.get(name)
    if await _stat(folder, name) or not isinstance(node, FileNode | None):
        return False
    handlers.inodes.renamed(_unname(node))
    return True


def _unname(node: Node | None) -> Node | None:
    if node is not None:
        node.unname()
    return node


async def _take_back_making(handlers: Handlers, request: KernelRequest) -> None:
    folder, name = handlers.nodes[request.node], request.names[0]
    # An empty remote file may be another machine's lock.
    if not isinstance(folder, FileNode) or (folder.slot.traits.remote and request.opcode == Opcode.CREATE):
        return
    backend, path = folder.slot.backend, folder.child_path(name)
    if (st := await _stat(folder, name)) is None:
        return
    if request.opcode == Opcode.LINK:
        is_ours = st.st_nlink > 1
    else:
        kind = _TYPES_MADE.get(Opcode(request.opcode)) or stat.S_IFMT(request.fields("I")[0])
        is_ours = stat.S_IFMT(st.st_mode) == kind and not (kind == stat.S_IFREG and st.st_size)
    if is_ours:
        await backend.remove(path, st, NOBODY)  # Of a folder, only if it is empty.
        handlers.inodes.renamed(_unname(folder.children.get(name)))


async def _has_renamed(handlers: Handlers, request: KernelRequest, exchanges: _Notes) -> bool:
    old, new = handlers.nodes[request.node], handlers.nodes[request.fields("Q")[0]]
    old_name, new_name = request.names[:2]
    there = await _stat(old, old_name)
    if request.opcode == Opcode.RENAME2 and request.fields("QI")[1] & RENAME_EXCHANGE:
        identity, *numbers = exchanges.get(old.number, (0, [None]))[1]
        if identity is None or there is None or identity_of(there) == identity:
            return False
        moved, other = map(_unname, map(handlers.nodes.get, numbers))
        if other is not None:
            other.add_name(old, old_name)
    elif there is not None or await _stat(new, new_name) is None:
        return False
    elif (moved := _unname(old.children.get(old_name))) is None:
        return True
    else:
        other = _unname(new.children.get(new_name))
    if moved is not None:
        moved.add_name(new, new_name)
    handlers.inodes.renamed(other, moved)
    return True


async def _finish_write(handlers: Handlers, request: KernelRequest) -> int:
    """How many of its bytes have landed. With none, it is served as a new request."""
    number, offset, _, flags = request.fields("QQII")
    handle, data, words = handlers.handles[number], request.body[_WRITE_HEADER:], handlers.journal.words
    if not isinstance(handle, FileHandle):
        return len(data) if await handle.finish_write(offset, data) else 0
    if not handle.flags & os.O_APPEND or flags & _FROM_MAPPING or words[handle.cell + MARK] != offset + 1:
        return 0
    added = await handle.file.read(words[handle.cell + OTHER_MARK], len(data) + _APPENDED_SINCE)
    if added and len(added) < len(data) and data.startswith(added):  # The kill came in the middle.
        with contextlib.suppress(OSError):
            return len(added) + await handle.write(offset + len(added), data[len(added) :])
        return len(added)
    return len(data) if data in added else 0
