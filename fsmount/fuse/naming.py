"""Handlers that add, remove and rename."""

import contextlib
import stat

from pyfuse3 import EntryAttributes, FileInfo, RequestContext

from backends.anchor import RENAME_EXCHANGE
from backends.interface import Metadata, Stat
from fsmount.fuse.base import Handlers, decode, handler
from fsmount.vfs.slots import entries, files
from fsmount.vfs.slots.file_nodes import FileNode, identity_of
from fsmount.vfs.synthetic.base import Folder
from fsmount.vfs.synthetic.controls import WarningsPage


class NamingHandlers(Handlers):
    async def _new_entry(self, ctx: RequestContext, node: FileNode, st: Stat) -> EntryAttributes:
        if ctx.uid != self.uid and self.uid == 0:
            # Under --allow-other, what a user makes is theirs, where the daemon is able to give it away.
            inherits_group = node.parent and (await node.parent.stat()).st_mode & stat.S_ISGID
            held, _ = await node.hold()
            with contextlib.closing(held), contextlib.suppress(PermissionError):
                await held.change(Metadata(uid=ctx.uid, gid=None if inherits_group else ctx.gid))
                st = await held.stat()
        return self.entry(node, st)

    @handler
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        caller = self.identify(ctx.pid, ctx.uid)
        self.allowances.check_open(caller, decode(name))
        handle, st = await files.create_file(caller, self.stored(parent_inode), decode(name), mode, flags)
        entry = await self._new_entry(ctx, handle.node, st)
        return await self.file_info(handle), entry

    @handler
    async def mkdir(self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext) -> EntryAttributes:
        return await self._make(parent_inode, decode(name), mode, ctx)

    @handler
    async def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        return await self._make(parent_inode, decode(name), mode, ctx)

    async def _make(self, parent_inode: int, name: str, mode: int, ctx: RequestContext) -> EntryAttributes:
        parent = self.nodes[parent_inode]
        if ctx.pid == self.notifications.announcer_pid:
            return self.entry(*await self.notifications.make_for_announcer(parent, name))
        caller = self.identify(ctx.pid, ctx.uid)
        if isinstance(parent, Folder) and stat.S_ISDIR(mode):
            parent.mkdir(caller, name)
            return self.entry(*await parent.find(name))
        return await self._new_entry(ctx, *await entries.make(caller, self.stored(parent_inode), name, mode))

    @handler
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        caller = self.identify(ctx.pid, ctx.uid)
        made = await self.symlinks.make(caller, self.stored(parent_inode), decode(name), decode(target))
        return await self._new_entry(ctx, *made)

    @handler
    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        caller, folder = self.identify(ctx.pid, ctx.uid), self.stored(new_parent_inode)
        node, st = await entries.hard_link(caller, self.stored(inode), folder, decode(new_name))
        self.inodes.renamed(node)
        return self.entry(node, st)

    @handler
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        if ctx.pid == self.notifications.announcer_pid:
            return
        caller, folder = self.identify(ctx.pid, ctx.uid), self.stored(parent_inode)
        node = folder.children.get(decode(name))
        if isinstance(node, WarningsPage):
            await node.dismiss(caller)
        else:
            self.table.keep(node)
            await entries.remove(caller, folder, decode(name), is_folder=False)
            self.table.keep(node)  # It may have been opened meanwhile.
        self.inodes.renamed(node)

    @handler
    async def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        if ctx.pid == self.notifications.announcer_pid:
            return
        parent, caller = self.nodes[parent_inode], self.identify(ctx.pid, ctx.uid)
        node = parent.children.get(decode(name))
        if isinstance(parent, Folder):
            parent.rmdir(caller, decode(name))
        else:
            await entries.remove(caller, self.stored(parent_inode), decode(name), is_folder=True)
        self.inodes.renamed(node)

    @handler
    async def rename(
        self,
        parent_inode_old: int,
        name_old: bytes,
        parent_inode_new: int,
        name_new: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        old, new = self.stored(parent_inode_old), self.stored(parent_inode_new)
        names, caller = (decode(name_old), decode(name_new)), self.identify(ctx.pid, ctx.uid)
        moved, other = old.children.get(names[0]), new.children.get(names[1])
        note = 0
        if flags & RENAME_EXCHANGE and moved and other:  # The names alone would not show whether it happened.
            identity = identity_of(await old.slot.backend.stat(old.child_path(names[0])))
            note = self.journal.put(("exchange", old.number, (identity, moved.number, other.number)))
        try:
            self.table.keep(other)
            await entries.rename(caller, old, names[0], new, names[1], flags)
            self.table.keep(other)
            self.inodes.renamed(other, moved)
        finally:
            if note:
                self.table.drop_once_answered.append(note)
