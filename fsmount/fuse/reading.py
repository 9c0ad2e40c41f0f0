"""Handlers that look at the tree."""

import errno
import logging
import os
import stat
from collections.abc import Sequence

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken, RequestContext, StatvfsData

from backends.anchor import failure
from fsmount.fuse.base import Handlers, attributes, decode, encode, handler
from fsmount.vfs.nodes import Handle, Node
from fsmount.vfs.slots.file_nodes import FileNode
from fsmount.vfs.synthetic.base import Symlink
from policy.access.decision import Act
from policy.callers import Caller
from policy.errors import Refusal

log = logging.getLogger(__name__)

_STATVFS_FIELDS = [name for name in dir(StatvfsData) if name.startswith("f_")]


class Listing(Handle):
    """The names are taken once, so that positions survive changes to the folder."""

    __slots__ = ("names",)

    def __init__(self, node: Node, caller: Caller, names: Sequence[str] = ()) -> None:
        super().__init__(node, caller)
        self.names = names

    def saved(self) -> tuple[object, ...]:
        return "listing", self.names

    async def sync(self) -> None:
        if isinstance(self.node, FileNode) and self.node.present:
            await self.node.slot.backend.sync_folder(self.node.path)


class ReadingHandlers(Handlers):
    @handler
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        parent = self.nodes[parent_inode]
        if ctx.pid == self.notifications.announcer_pid:
            return self.entry(*await self.notifications.find_for_announcer(parent, decode(name)))
        try:
            return self.entry(*await parent.find(decode(name)))
        except FileNotFoundError:
            if (gone := parent.children.get(decode(name))) and isinstance(parent, FileNode):
                gone.drop_name(parent, decode(name))
            miss = EntryAttributes()
            miss.entry_timeout = parent.miss_timeout()
            return miss

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        # Not a `handler`: nobody waits for an answer, so even a FUSEError would end the mount.
        for number, lookups in inode_list:
            try:
                self.inodes.forget(number, lookups)
            except OSError:
                continue  # The node did not outlast an earlier daemon.
            except Exception:
                log.exception("forget failed")

    @handler
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        node = self.nodes[inode]
        return attributes(node, await node.stat())

    @handler
    async def access(self, inode: int, mode: int, ctx: RequestContext) -> bool:
        node = self.nodes[inode]
        st = await node.stat()
        if mode & os.W_OK and isinstance(node, FileNode):
            try:
                node.slot.check(self.identify(ctx.pid, ctx.uid), Act.CHANGE, node.path, node.type)
            except Refusal as refusal:
                raise failure(refusal.errno or errno.EACCES) from None  # Only a question: not for the status.
        if self.uid == 0 and isinstance(node, FileNode):
            return not mode & os.X_OK or node.is_folder or bool(st.st_mode & 0o111)
        shift = 6 if st.st_uid == self.uid else 3 if st.st_gid in (os.getgid(), *os.getgroups()) else 0
        return not mode & ~(stat.S_IMODE(st.st_mode) >> shift)

    @handler
    async def readlink(self, inode: int, ctx: RequestContext) -> bytes:
        node = self.nodes[inode]
        if isinstance(node, Symlink):
            return encode(node.target)
        return encode(await self.symlinks.read(self.identify(ctx.pid, ctx.uid), self.stored(inode)))

    @handler
    async def opendir(self, inode: int, ctx: RequestContext) -> int:
        node, caller = self.nodes[inode], self.identify(ctx.pid, ctx.uid)
        if node.slot is not None:
            node.slot.check(caller, Act.READ, node.path, stat.S_IFDIR)
        self.allowances.check_open(caller, node.path)
        return await self.table.register(Listing(node, caller))

    @handler
    async def readdir(self, fh: int, start_id: int, token: ReaddirToken) -> None:
        listing = self.handles[fh]
        assert isinstance(listing, Listing)
        folder = listing.node
        if start_id == 0 or not listing.names:
            listing.names = [".", "..", *await folder.names()]
            try:
                self.table.record(listing)
            except Refusal:
                listing.names = ()
                self.table.record(listing)
                raise
        for position in range(start_id, len(listing.names)):
            name = listing.names[position]
            if position < 2:
                node = folder.parent or folder if position else folder
                if not pyfuse3.readdir_reply(token, encode(name), _bare_folder(node), position + 1):
                    return
                continue
            try:
                node, st = await folder.find(name)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if not pyfuse3.readdir_reply(token, encode(name), attributes(node, st), position + 1):
                node.prune()
                return
            self.inodes.count_lookup(node)

    @handler
    async def statfs(self, ctx: RequestContext) -> StatvfsData:
        disk, answer = os.statvfs(self.home), StatvfsData()
        for field in _STATVFS_FIELDS:
            setattr(answer, field, getattr(disk, field))
        return answer


def _bare_folder(node: Node) -> EntryAttributes:
    """For `.` and `..`, of which the kernel keeps nothing and counts no lookup."""
    entry = EntryAttributes()
    entry.st_ino, entry.st_mode = node.number, stat.S_IFDIR
    return entry
