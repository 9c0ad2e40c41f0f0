"""Open files of a remote memory, and when what is written to them is committed."""

import errno
import mmap
import os
from collections.abc import Awaitable, Callable
from functools import partial

from backends.anchor import failure
from backends.background import spawn
from backends.interface import Attached, Metadata
from backends.postgres import changes
from backends.postgres.entries import Copy, RemoteEntry
from backends.postgres.replica import Replica
from policy import remote
from policy.callers import NOBODY, Author
from policy.errors import Refusal
from policy.remote import RemoteError


class Inode:
    """One file, for all who have it open on this machine."""

    def __init__(self, entry: RemoteEntry, data: bytes | None, *, creator: Author | None = None) -> None:
        """A file with a `creator` is not in the database yet."""
        self.entry = entry
        """As callers see it."""
        self.base = None if creator else entry
        """The committed state that it builds on."""
        self.data: bytes | bytearray | None = data
        """None if it is only held, and the cache does not have it."""
        self.is_changed = False
        self.has_writes = False
        """False in the empty moment of a `>`, which is not to be published."""
        self.kept_bytes = entry.st_size
        """How many bytes at the start are still the base's."""
        self.pending_writers: set[RemoteFile] = set()
        """Those who have a part in what is pending."""
        self.author = creator or NOBODY
        """Of what is pending."""
        self.lease: Callable[[], Awaitable[None]] | None = None
        """While it has one: how to give it back."""
        self.foreign_changes = 0
        self.open_count = 0
        self.refusal: Refusal | None = None
        """Fails every further change."""

    @property
    def is_pending(self) -> bool:
        return bool(self.entry.st_nlink) and (self.is_changed or self.base is None)

    def settle(self, copy: Copy) -> None:
        self.entry = self.base = copy.entry
        self.data, self.kept_bytes = copy.data, len(copy.data)
        self.is_changed = self.has_writes = False
        self.pending_writers.clear()

    def editable(self, start: int) -> bytearray:
        """For a change from `start` on."""
        if not isinstance(self.data, bytearray):
            self.data = bytearray(self.data or b"")
        self.is_changed, self.kept_bytes = True, min(self.kept_bytes, start)
        return self.data


class OpenFiles:
    """An open file takes in other machines' changes only at `follow`, never in the middle of an operation."""

    def __init__(self, replica: Replica, unnamed: Callable[[str], None]) -> None:
        """`unnamed` is told when the file that is open at a path stops being the one that is there."""
        self.replica = replica
        self.by_path: dict[str, Inode] = {}
        self.all: set[Inode] = set()
        """Also those that have lost their name."""
        self._unnamed = unnamed

    def follow(self, path: str, copy: Copy | None) -> None:
        inode = self.by_path.get(path)
        if inode is None or inode.is_pending:
            return
        if copy is not None and (copy.entry.st_ino == inode.entry.st_ino or not path):
            inode.foreign_changes += copy.entry.version != inode.entry.version
            inode.settle(copy)
        else:
            self.disown(inode, remote.overtaken(path))

    async def lease(self, inode: Inode) -> None:
        """Before a first change: keep other machines from rewriting the file, and see that none has."""
        if inode.lease is not None or not inode.entry.st_nlink:
            return
        self.check_writable(inode)
        path, leases = inode.entry.path, self.replica.require_session(inode.entry.path).leases
        try:
            await leases.take(path)
            inode.lease = partial(leases.give_back, path)
            copy = await self.replica.copy(path, fresh=True)
            if (copy and copy.entry.version) != (inode.base and inode.base.version):
                raise remote.overtaken(path)
        except RemoteError as error:
            await self._end_lease(inode)
            raise (self.disown(inode, error) if inode.base is None else error) from None

    async def _end_lease(self, inode: Inode) -> None:
        give_back, inode.lease = inode.lease, None
        if give_back is not None:
            await give_back()

    def end_lease_soon(self, inode: Inode) -> None:
        give_back, inode.lease = inode.lease, None
        if give_back is not None:
            spawn(give_back)

    def unlink(self, inode: Inode) -> None:
        self.end_lease_soon(inode)
        inode.entry = inode.entry._replace(st_nlink=0)
        if self.by_path.get(inode.entry.path) is inode:
            del self.by_path[inode.entry.path]

    def disown(self, inode: Inode, why: Refusal) -> Refusal:
        """Detach it from its path, and fail its writes. It keeps its bytes, for readers and history."""
        had_name = self.by_path.get(inode.entry.path) is inode
        self.unlink(inode)
        path, address = inode.entry.path, self.replica.spec.address
        inode.refusal = remote.not_committed(why, address, path) if inode.has_writes else why
        if had_name:
            self._unnamed(path)
        return inode.refusal

    def moved(self, renames: dict[str, str]) -> None:
        inodes = {new: self.by_path.pop(old) for old, new in renames.items() if old in self.by_path}
        for path, inode in inodes.items():
            inode.entry, inode.base = (
                inode.entry._replace(path=path),
                inode.base and inode.base._replace(path=path),
            )
        self.by_path |= inodes

    def check_writable(self, inode: Inode) -> None:
        """Raise now if a commit would fail: a shell hears of a failed write, but not of a failed close."""
        if inode.refusal is not None:
            raise inode.refusal
        if not inode.entry.st_nlink:
            return
        path, cache = inode.entry.path, self.replica.cache
        try:
            self.replica.require_session(path)
            known = cache.entry(path)
            if inode.is_changed and (known and known.version) != (inode.base and inode.base.version):
                raise remote.overtaken(path)
        except RemoteError as error:
            # Or what is left of this replacement would be committed later.
            raise (self.disown(inode, error) if inode.is_changed else error) from None

    async def commit(self, inode: Inode, attached: Attached = ()) -> None:
        if not inode.is_pending:
            return
        path, base, data = inode.entry.path, inode.base, bytes(inode.data or b"")
        kept = base.st_size if base and inode.kept_bytes == base.st_size else 0
        try:
            self.replica.refuse_secret(path, data[data.rfind(b"\n", 0, kept) + 1 :], data[:kept])
            work = partial(changes.replace, base, Copy(inode.entry, data), kept)
            inode.settle(Copy(await self.replica.change(path, work, inode.author, len(data), attached), data))
            await self._end_lease(inode)
        except OSError as error:
            refusal = self.disown(inode, error if isinstance(error, Refusal) else remote.overtaken(path))
            # Two machines that each make an empty file of one name have no quarrel.
            if inode.is_changed or refusal.errno != errno.ESTALE:
                raise refusal from None


class RemoteFile:
    """Both `PathHandle` and `File`."""

    descriptor = None

    def __init__(self, files: OpenFiles, inode: Inode) -> None:
        self._files = files
        self._inode = inode
        self.has_written = False
        self.landed_on: RemoteEntry | None = None
        """What the last append followed, if another machine had changed the file unseen."""
        self._foreign_changes = inode.foreign_changes
        inode.open_count += 1
        files.all.add(inode)
        if inode.base is None and inode.open_count == 1:
            inode.pending_writers.add(self)

    @property
    def is_pending(self) -> bool:
        return self._inode.is_pending

    async def stat(self) -> RemoteEntry:
        return self._inode.entry

    async def readlink(self) -> str:
        return self._inode.entry.target

    async def reopen(self, access: int) -> "RemoteFile":
        if self._inode.data is None:
            raise failure(errno.ESTALE)
        return RemoteFile(self._files, self._inode)

    async def read(self, offset: int, size: int) -> bytes:
        inode = self._inode
        if inode.data is None:
            raise inode.refusal or failure(errno.ESTALE)
        return bytes(inode.data[offset : offset + size])

    async def _editable(self, start: int, end: int, author: Author, *, appends: bool = False) -> bytearray:
        inode = self._inode
        remote.refuse_too_large(inode.entry.path, end)
        self._files.check_writable(inode)
        # What this opener has read, and the offsets that it writes at, may be from before.
        if self._foreign_changes != inode.foreign_changes and not appends:
            raise remote.overtaken(inode.entry.path)
        await self._files.lease(inode)
        inode.pending_writers.add(self)
        inode.author = author
        return inode.editable(start)

    async def write(self, offset: int, data: bytes, author: Author, *, appends: bool = False) -> int:
        inode = self._inode
        self._refuse_secret(data)
        content = await self._editable(offset, offset + len(data), author, appends=appends)
        content.extend(bytes(max(offset - len(content), 0)))
        content[offset : offset + len(data)] = data
        inode.entry = inode.entry.modified(len(content))
        inode.has_writes = self.has_written = True
        return len(data)

    def _refuse_secret(self, data: bytes) -> None:
        """The commit would refuse it too, but a shell hears only of a failed write."""
        inode, replica, path = self._inode, self._files.replica, self._inode.entry.path
        if not inode.entry.st_nlink:
            return
        # A long write may end in the middle of a line, whose rest may allow the secret.
        lines = data if len(data) < mmap.PAGESIZE else data[: data.rfind(b"\n") + 1]
        try:
            replica.refuse_secret(path, lines)
        except Refusal as refusal:
            if inode.is_changed or inode.base is None:
                self._files.disown(inode, refusal)  # Or it would be committed as far as it has come.
            raise

    async def append(self, data: bytes, author: Author, attached: Attached) -> int:
        """Committed at once, unless it is part of this opener's own replacement."""
        inode, self.landed_on = self._inode, None
        if inode.is_changed or not inode.entry.st_nlink:
            is_replacing = self in inode.pending_writers
            await self.write(inode.entry.st_size, data, author, appends=True)
            if not is_replacing:
                await self.sync(attached)
            return len(data)
        self._files.check_writable(inode)
        old = bytes(inode.data or b"")
        self._files.replica.refuse_secret(inode.entry.path, old[old.rfind(b"\n") + 1 :] + data, old)
        work = partial(changes.append, Copy(inode.entry, old), inode.base is None, data)
        under, result = await self._files.replica.change(inode.entry.path, work, author, len(data), attached)
        if under is not None and under.version != inode.entry.version:
            self.landed_on = under
            inode.foreign_changes += 1
        inode.settle(result)
        return len(data)

    async def truncate(self, size: int, author: Author) -> None:
        inode, content = self._inode, await self._editable(size, size, author)
        content[size:] = bytes(max(size - len(content), 0))
        inode.entry = inode.entry.modified(size)
        inode.has_writes &= size > 0

    async def change(self, metadata: Metadata, author: Author = NOBODY) -> None:
        inode = self._inode
        if metadata.uid not in (None, os.getuid()) or metadata.gid not in (None, os.getgid()):
            raise failure(errno.EPERM)  # Ids mean nothing on another machine.
        self._files.check_writable(inode)
        if inode.base is None or inode.is_changed or not inode.entry.st_nlink:
            inode.entry = changes.with_metadata(inode.entry, metadata)
            return
        entry = await self._files.replica.change(
            inode.entry.path, partial(changes.alter, inode.entry, metadata), author
        )
        if entry.version == inode.entry.version:
            inode.entry = inode.base = entry

    async def commit(self) -> None:
        """Commit, if anything has been written: a shell's redirection closes once before it writes."""
        if self.has_written and (self._inode.has_writes or self._inode.refusal):
            await self.sync()

    async def sync(self, attached: Attached = ()) -> None:
        """Commit. A failure is repeated: the first to hear may have been a child that closed its copy."""
        inode = self._inode
        if self.has_written and inode.has_writes and inode.refusal is not None:
            raise inode.refusal
        if inode.has_writes or self in inode.pending_writers:
            await self._files.commit(inode, attached)
        self.has_written = False

    async def release(self) -> None:
        """A bare truncation is committed by the last to go of those who have a part in it."""
        await (self.commit() if self._inode.pending_writers - {self} else self.sync())

    async def unallocated(self, offset: int, size: int) -> int:
        return max(offset + size - max(offset, self._inode.entry.st_size), 0)

    def close(self) -> None:
        inode = self._inode
        inode.open_count -= 1
        inode.pending_writers.discard(self)
        if not inode.open_count:
            self._files.end_lease_soon(inode)
            self._files.all.discard(inode)
            if self._files.by_path.get(inode.entry.path) is inode:
                del self._files.by_path[inode.entry.path]
