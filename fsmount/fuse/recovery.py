"""Making the nodes and handles of an earlier daemon anew, under the numbers that the kernel has for them."""

import contextlib
import errno
import os
import stat
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from backends.anchor import failure
from backends.directory import LocalFile
from backends.interface import File, Metadata, PathHandle
from backends.journal import MARK
from fsmount.fuse.base import Handlers
from fsmount.fuse.reading import Listing
from fsmount.vfs.cache import stamp_of
from fsmount.vfs.nodes import ROOT_NUMBER, Handle, Node
from fsmount.vfs.slots.changes import Committed, Resumed
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot, identity_of
from fsmount.vfs.slots.files import FileHandle
from fsmount.vfs.slots.service import lstat
from fsmount.vfs.synthetic.base import Text
from policy.callers import Author, Caller, Run


async def recover_nodes(handlers: Handlers) -> None:
    """Rebuild the tree of nodes. A node that has no place in it any more gives ESTALE."""
    inodes, records = handlers.inodes, handlers.inodes.recovered
    below: dict[int, list[int]] = defaultdict(list)
    for number in sorted(records, reverse=True):  # Of two that claim one name, the newer has it.
        _, (parent, _, *stored) = records[number]
        below[parent if parent in records or not stored else stored[0]].append(number)
    pending = [ROOT_NUMBER]
    while pending:
        above = inodes.by_number[pending.pop()]
        for number in below[above.number]:
            cell, (parent, name, *stored) = records[number]
            is_named = parent == above.number and name not in above.children
            node = _stored(above, name, is_named, stored) if stored else await _found(above, name, is_named)
            if node is not None:
                node.number, node.cell, node.lookups = number, cell, handlers.journal.words[cell + MARK]
                inodes.by_number[number] = node
                pending.append(number)
                del records[number]
    for cell, _ in records.values():
        handlers.journal.drop(cell)
    records.clear()
    for node in inodes.by_number.values():
        if isinstance(node, SlotRoot):
            node.slot.feed.lost(watches_too=True)


def _stored(above: Node, name: str, is_named: bool, stored: Sequence[Any]) -> Node | None:
    if not isinstance(above, FileNode):
        return None
    _, kind, identity, is_linked = stored
    node = FileNode(above.slot, above.root, kind, identity)
    if is_named:
        node.add_name(above, name)
    else:
        node.path = name
    node.present = is_named and above.present
    if is_linked:
        above.root.hard_links[identity] = node
    return node


async def _found(above: Node, name: str, is_named: bool) -> Node | None:
    """A synthetic node or a slot's top folder, which a lookup makes anew."""
    with contextlib.suppress(OSError):  # No node may stop the takeover. The kernel will look it up anew.
        node = (await above.find(name))[0] if is_named else None
        return node if isinstance(node, SlotRoot) or not isinstance(node, FileNode) else None
    return None


async def recover_handles(handlers: Handlers, kept: Mapping[int, int], settled: Mapping[int, int]) -> None:
    """`kept` has descriptors by node. `settled` has the stamps of the remote files that were committed."""
    table, journal = handlers.table, handlers.journal
    files = {number: LocalFile(fd) for number, fd in kept.items()}
    for number, (cell, record) in sorted(table.recovered.items()):
        node_number, thread, author, run, flags, saved = record
        caller = Caller(thread, Author(*author), run and Run(*run), *flags)
        try:
            node = handlers.nodes[node_number]
            if saved[0] == "file" and isinstance(node, FileNode):
                has_written = bool(journal.words[cell + MARK] or saved[1] & os.O_TRUNC)
                file, stamp = files.get(node_number), settled.get(number)
                handle = await _reopen(node, caller, saved, file, has_written, stamp)
            elif isinstance(node, Text):
                handle = node.resume(caller, saved)
            else:
                handle = Listing(node, caller, saved[1])
        except OSError:
            journal.drop(cell)
            continue
        handle.number, handle.cell = number, cell
        table.adopt(handle)
        with contextlib.suppress(OSError):  # Past its allowance or not, it is open already.
            table.charge(handle)
    table.recovered.clear()
    for number, file in files.items():
        nameless = handlers.nodes.get(number)
        if isinstance(nameless, FileNode) and nameless.handles and not nameless.present:
            nameless.unlinked_fd = file
            table.kept.add(number)
        else:
            file.close()
            table.let_go(number)


async def _reopen(
    node: FileNode,
    caller: Caller,
    saved: Sequence[Any],
    kept: PathHandle | None,
    has_written: bool,
    settled: int | None,
) -> Handle:
    """Open the very file that the handle had, or fail with ESTALE."""
    _, flags, identity, reports_read = saved
    if kept is not None and node.parent is not None:
        named = await lstat(node.slot, node.path)
        if named is None or identity_of(named) != identity:
            node.unname()
    file = await _open(node, kept, os.O_RDWR if flags & os.O_TRUNC else flags & os.O_ACCMODE)
    st = await file.stat()
    # What was written to a remote file and not committed has gone with the daemon.
    is_lost = node.slot.commits_at_close and has_written and flags & (os.O_APPEND | os.O_TRUNC) != os.O_APPEND
    if identity_of(st) != identity or (is_lost and settled != stamp_of(st)):
        file.close()
        raise failure(errno.ESTALE)
    node.identity, node.size, node.kernel_size = identity, st.st_size, st.st_size
    handle = FileHandle(node, caller, file, flags)
    handle.reports_read = reports_read
    if has_written:
        await node.slot.emit(Resumed(handle, st))
    return handle


async def _open(node: FileNode, kept: PathHandle | None, access: int) -> File:
    backend = node.slot.backend
    if node.slot.traits.remote:
        return await backend.open(await node.located(), access)
    with contextlib.ExitStack() as stack:
        held = kept or stack.enter_context(contextlib.closing(await backend.hold(await node.located())))
        if not stat.S_ISREG(mode := (await held.stat()).st_mode):
            raise failure(errno.ESTALE)
        try:
            return await held.reopen(access)
        except PermissionError:  # Its mode may have changed since it was opened, or be that of a new file.
            await held.change(Metadata(mode=stat.S_IMODE(mode) | stat.S_IRUSR | stat.S_IWUSR))
            try:
                return await held.reopen(access)
            finally:
                await held.change(Metadata(mode=stat.S_IMODE(mode)))


async def settle_handles(handlers: Handlers) -> None:
    """Before a planned handover: see to it that each open file can be opened again, and lacks nothing."""
    settled = {}
    for handle in list(handlers.handles.values()):
        if isinstance(handle, FileHandle):
            handlers.table.keep(handle.node)
            if handle.writable:
                # It is not settled, so the next daemon fails a handle that lost writes.
                with contextlib.suppress(OSError):
                    async with handle.node.slot.lock:
                        await handle.file.release()
                        await handle.node.slot.emit(Committed(handle))
                    settled[handle.number] = stamp_of(await handle.file.stat())
    handlers.journal.set("settled", settled)
