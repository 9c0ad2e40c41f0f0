"""Handlers for open files and for attributes."""

import errno
import time

from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext, SetattrFields

from backends.interface import Metadata
from backends.journal import MARK, OTHER_MARK
from fsmount.fuse.base import Handlers, attributes, handler
from fsmount.vfs.slots import files
from fsmount.vfs.synthetic.base import Text
from fsmount.vfs.synthetic.intake import Intake
from policy.errors import Refusal


class ContentHandlers(Handlers):
    @handler
    async def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        node, caller = self.nodes[inode], self.identify(ctx.pid, ctx.uid)
        self.allowances.check_open(caller, node.path)
        if not isinstance(node, Text):
            return await self.file_info(await files.open_file(caller, self.stored(inode), flags))
        async with self.turn_of(caller):
            return await self.file_info(await node.open(caller, flags))

    @handler
    async def read(self, fh: int, off: int, size: int) -> bytes:
        return await self.handles[fh].read(off, size)

    @handler
    async def write(self, fh: int, off: int, buf: bytes) -> int:
        handle = self.handles[fh]
        if not isinstance(handle, files.FileHandle):
            async with self.turn_of(handle.caller):
                return await handle.write(off, buf)
        if handle.node.slot.commits_at_close:
            self.table.charge(handle, off + len(buf))
        # By these, the next daemon tells whether an append that is repeated has landed.
        self.journal.words[handle.cell + OTHER_MARK] = handle.node.size
        self.journal.words[handle.cell + MARK] = off + 1
        return await handle.write(off, buf)

    async def flush(self, fh: int) -> None:
        if not self.tree.slots.wants_closes():
            self.journal.set("hears closes", False)
            raise FUSEError(errno.ENOSYS)  # The kernel stops asking, which saves a request on every close.
        await self._close(fh)

    @handler
    async def _close(self, fh: int) -> None:
        await self.handles[fh].flush()

    @handler
    async def fsync(self, fh: int, datasync: bool) -> None:
        await self.handles[fh].sync()

    fsyncdir = fsync

    @handler
    async def release(self, fh: int) -> None:
        handle = self.handles[fh]
        try:
            await self.table.close(handle)
        except Refusal as refusal:
            # The kernel drops this error, so the status is the only place where it shows.
            if handle.node.slot is not None:
                handle.node.slot.refusals.add(time.time(), handle.caller, "close", refusal)

    releasedir = release

    @handler
    async def setattr(
        self, inode: int, attr: EntryAttributes, fields: SetattrFields, fh: int | None, ctx: RequestContext
    ) -> EntryAttributes:
        node = self.nodes[inode]
        # Programs truncate or touch what they are about to write.
        if isinstance(node, Intake) or ctx.pid == self.notifications.announcer_pid:
            return attributes(node, await node.stat())
        handle = self.handles.get(fh or 0)
        metadata = Metadata(
            attr.st_mode if fields.update_mode else None,
            attr.st_uid if fields.update_uid else None,
            attr.st_gid if fields.update_gid else None,
            attr.st_atime_ns if fields.update_atime else None,
            attr.st_mtime_ns if fields.update_mtime else None,
        )
        st = await files.set_attributes(
            self.identify(ctx.pid, ctx.uid),
            self.stored(inode),
            handle if isinstance(handle, files.FileHandle) else None,
            attr.st_size if fields.update_size else None,
            metadata,
        )
        return attributes(node, st)
