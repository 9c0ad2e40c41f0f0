"""A remote memory as a `Backend`: reads come from the cache, and changes go to the server."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from functools import partial
from typing import cast

import trio

from backends.anchor import RENAME_EXCHANGE, failure
from backends.interface import Attached, Backend, Commit, Health, OpenSource, Stat
from backends.postgres import changes, history
from backends.postgres.entries import RemoteEntry, folder_of, new_entry
from backends.postgres.files import Inode, OpenFiles, RemoteFile
from backends.postgres.keys import exposure_of
from backends.postgres.replica import Replica
from backends.postgres.source import PostgresSource
from backends.postgres.transaction import Transaction
from backends.resources import Resources
from policy import remote
from policy.callers import ELSEWHERE, Author
from policy.edits import Edit, Outdated
from policy.names import is_within, join
from policy.slots import SlotSpec
from policy.units import DAY

_LONGEST_NAME = 255
_BYTES_A_PATH = 2048  # About what its entry and its versions take.
_ENTRIES_A_TURN = 2000


class RemoteBackend(Backend):
    """The caller lets one change finish before it starts the next."""

    outsider = ELSEWHERE
    commits_at_close = True
    replica: Replica

    def __init__(self, spec: SlotSpec, source: PostgresSource, resources: Resources) -> None:
        super().__init__(spec)
        self.replica = Replica(
            spec,
            source,
            resources,
            lambda: bool(self._files.by_path),
            lambda paths: self.feed.changed(paths),
            self._disown_all,
        )
        self._followed = resources.replicas
        self._cache = self.replica.cache
        self._files = OpenFiles(self.replica, lambda path: self.feed.detached(path))
        self._top = new_entry("", stat.S_IFDIR | 0o755)
        """Stands in until the real one is known, so that binding the slot never waits."""

    def configure(self, spec: SlotSpec) -> None:
        self.spec = self.replica.spec = spec
        self._cache.limit = cast(PostgresSource, spec.source).cache_size

    async def prepare(self) -> None:
        self._followed[self.spec.address] = self.replica
        self.replica.join()

    def health(self) -> Health:
        address, error, cache = self.spec.address, self.replica.error, self._cache
        health = Health(is_listed=cache.is_listed, cache={"size": cache.size, "limit": cache.limit})
        if error is not None:
            warning = remote.availability_warning(address, error, has_copies=cache.is_listed)
            return health._replace(warning=warning, problem=f"{address}: {error.for_owner()}")
        if unreadable := self.replica.unreadable:
            return health._replace(
                problem=f"{address}/{min(unreadable)} cannot be read. {remote.damaged().for_owner()}"
            )
        deaf = remote.no_notices(address) if self.replica.hears_nothing else None
        when = self.replica.restored_at
        restored = remote.restored_warning(address, when) if when and time.time() < when + DAY else None
        problems = filter(None, (restored, exposure_of(self.replica.source.key_file), deaf))
        return health._replace(warning=restored, problem=" ".join(problems) or None)

    async def ready(self) -> None:
        await self.replica.ready()

    def refresh_soon(self) -> None:
        self.replica.refresh_soon()

    async def catch_up(self, path: str) -> None:
        if path in self._files.by_path:
            self._files.follow(path, await self.replica.copy(path))

    def known_type(self, path: str) -> int:
        entry = self._cache.entry(path)
        return stat.S_IFMT(entry.st_mode) if entry else 0

    def leave(self) -> contextlib.AbstractContextManager[None]:
        self.replica.leave()  # At once, since that ends a change that waits for the server.
        self._followed.pop(self.spec.address, None)
        return self._dropping_open_files()

    def _disown_all(self, why: remote.RemoteError) -> list[Inode]:
        inodes = [inode for inode in self._files.all if stat.S_ISREG(inode.entry.st_mode)]
        for inode in inodes:
            self._files.disown(inode, why.at(inode.entry.path))
        return inodes

    @contextlib.contextmanager
    def _dropping_open_files(self) -> Iterator[None]:
        inodes = self._disown_all(remote.left())
        yield
        for inode in inodes:
            inode.data, inode.entry = None, inode.entry.modified(inode.entry.st_size)

    async def peek(self, path: str, offset: int, size: int) -> tuple[Stat, bytes]:
        """What is committed, whatever is being written meanwhile."""
        copy = await self.replica.copy(path)
        if copy is None or not stat.S_ISREG(copy.entry.st_mode):
            raise failure(errno.EINVAL if copy else errno.ENOENT)
        return copy.entry, copy.data[offset : offset + size]

    def _pending(self, path: str) -> Inode | None:
        inode = self._files.by_path.get(path)
        return inode if inode is not None and inode.is_pending else None

    def _known(self, path: str) -> RemoteEntry | None:
        return inode.entry if (inode := self._pending(path)) else self._cache.entry(path)

    async def stat(self, path: str) -> RemoteEntry:
        if path:
            await self.replica.wake()
        if entry := self._known(path) or (None if path else self._top):
            return entry
        if len(os.fsencode(path.rpartition("/")[2])) > _LONGEST_NAME:
            raise failure(errno.ENAMETOOLONG)
        if entry := await self.replica.entry(path):
            return entry
        raise failure(errno.ENOENT)

    def _names(self, folder: str) -> set[str]:
        new = (p for p, inode in self._files.by_path.items() if inode.base is None and folder_of(p) == folder)
        return self._cache.names(folder) | {path.rpartition("/")[2] for path in new}

    async def names(self, folder: str) -> list[str]:
        await self.replica.require_listing(folder)
        return list(self._names(folder))

    async def scan(
        self, folder: str, descend: Callable[[str], bool] | None = None, *, strict: bool = False
    ) -> AsyncIterator[tuple[str, Stat]]:
        """Unless `strict`, it gives what is known and never waits for the server."""
        if strict:
            await self.replica.require_listing(folder)
        pending, found = [folder], 0
        while pending:
            top = pending.pop()
            for name in self._names(top):
                if entry := self._known(path := join(top, name)):
                    yield path, entry
                    if stat.S_ISDIR(entry.st_mode) and (descend is None or descend(path)):
                        pending.append(path)
                    if (found := found + 1) % _ENTRIES_A_TURN == 0:
                        await trio.lowlevel.checkpoint()

    def _file(self, path: str, inode: Inode) -> RemoteFile:
        return RemoteFile(self._files, self._files.by_path.setdefault(path, inode))

    async def hold(self, path: str) -> RemoteFile:
        entry, copy = await self.stat(path), self._cache.copy(path)
        return self._file(path, Inode(entry, copy.data if copy else None))

    async def open(self, path: str, access: int) -> RemoteFile:
        """For writing it asks the server, so that a lost connection or a stale cache shows now."""
        copy = (
            None if self._pending(path) and not access else await self.replica.copy(path, fresh=bool(access))
        )
        # A reader may come in the middle of a change, so it takes a file that is open already as it is.
        shared = self._files.by_path.get(path)
        if access or not (
            shared and shared.data is not None and copy and copy.entry.st_ino == shared.entry.st_ino
        ):
            self._files.follow(path, copy)
        inode = self._pending(path) or (copy and Inode(*copy))
        if inode is None:
            raise failure(errno.ENOENT)
        if not stat.S_ISREG(inode.entry.st_mode):
            raise failure(errno.EISDIR if stat.S_ISDIR(inode.entry.st_mode) else errno.ELOOP)
        _require(inode.entry, {os.O_RDONLY: stat.S_IRUSR, os.O_WRONLY: stat.S_IWUSR}.get(access, 0o600))
        return self._file(path, inode)

    async def create(self, path: str, mode: int, author: Author, *, exclusive: bool) -> RemoteFile:
        """Unless it is `exclusive`, other machines first see the file when it is written or closed."""
        self._refuse_secret_name(path)
        entry = new_entry(path, stat.S_IFREG | mode)
        if exclusive:
            entry = await self._add(entry, author)
        elif await self.replica.copy(path, fresh=True) or self._pending(path):
            raise failure(errno.EEXIST)
        await self._require_open_folder(path)
        self._files.follow(path, None)
        return self._file(path, Inode(entry, b"", creator=None if exclusive else author))

    def _refuse_secret_name(self, path: str, target: str = "") -> None:
        self.replica.refuse_secret(path, os.fsencode(f"{os.path.basename(path)}\n{target}"))

    async def _require_open_folder(self, path: str) -> None:
        _require(await self.stat(folder_of(path)), stat.S_IWUSR | stat.S_IXUSR)

    async def _add(self, entry: RemoteEntry, author: Author) -> RemoteEntry:
        self._refuse_secret_name(entry.path, entry.target)
        await self._require_open_folder(entry.path)
        if self._pending(entry.path):
            raise failure(errno.EEXIST)
        return await self.replica.change(entry.path, partial(changes.create, entry), author)

    async def mkdir(self, path: str, mode: int, author: Author) -> None:
        await self._add(new_entry(path, stat.S_IFDIR | mode), author)

    async def mknod(self, path: str, mode: int, author: Author) -> None:
        await self._add(new_entry(path, mode), author)

    async def symlink(self, path: str, target: str, author: Author) -> None:
        await self._add(new_entry(path, stat.S_IFLNK | 0o777, target), author)

    async def link(self, existing: str, path: str) -> None:
        raise failure(errno.EPERM)

    async def _committed_victim(self, path: str, expected: Stat | None) -> RemoteEntry | None:
        """What the database has to hold at `path`, for it to be destroyed."""
        await self._require_open_folder(path)
        if expected is None:
            return None
        if stat.S_ISDIR(expected.st_mode) and any(
            self._pending(join(path, name)) for name in self._names(path)
        ):
            raise failure(errno.ENOTEMPTY)
        return inode.base if (inode := self._pending(path)) else cast(RemoteEntry, expected)  # From `stat`.

    async def remove(self, path: str, expected: Stat, author: Author) -> None:
        if victim := await self._committed_victim(path, expected):
            await self.replica.change(path, partial(changes.remove, victim), author)
        if inode := self._files.by_path.get(path):
            self._files.unlink(inode)

    async def rename(
        self, old: str, new: str, flags: int, expected: Stat | None, author: Author, *, folders: bool
    ) -> None:
        self._refuse_secret_name(new)
        victim = await self._committed_victim(new, expected)
        await self._require_open_folder(old)
        moves = [(old, new), (new, old)] if flags & RENAME_EXCHANGE else [(old, new)]

        def open_files() -> dict[str, str]:
            paths = self._files.by_path
            return {p: to + p[len(top) :] for top, to in moves for p in paths if is_within(p, top)}

        # A file that is renamed into place before it is closed must not be seen there empty.
        for inode in [self._files.by_path[path] for path in open_files()]:
            if inode.has_writes or inode.base is None:
                await self._files.commit(inode)
        work = partial(changes.rename, old, new, flags, None if flags else victim)
        await self.replica.change(old, work, author, len(await self.walk(old)) * _BYTES_A_PATH)
        if not flags & RENAME_EXCHANGE and (replaced := self._files.by_path.get(new)):
            self._files.unlink(replaced)
        self._files.moved(open_files())

    async def sync_folder(self, folder: str) -> None:
        """Names are committed as they change."""

    @contextlib.asynccontextmanager
    async def staged(
        self, edits: Sequence[Edit], author: Author, open_source: OpenSource | None, attached: Attached
    ) -> AsyncIterator[Commit]:
        copied: dict[str, bytes] = {}
        for edit in edits:
            if edit.source and open_source:
                with contextlib.closing(await open_source(edit.source)) as source:
                    remote.refuse_too_large(edit.path, size := (await source.stat()).st_size)
                    copied[edit.path] = await source.read(0, size)
            if edit.new and not edit.old:
                self._refuse_secret_name(edit.path)
            if edit.new and not edit.sets_mode_only:
                data, known = copied.get(edit.path, edit.new.data), edit.old and edit.old.data
                self.replica.refuse_secret(edit.path, data or b"", known or b"")

        async def commit(rebased: Sequence[Edit], open_for_writing: Collection[str]) -> None:
            seen = {edit.path: self._cache.entry(edit.path) for edit in rebased}
            size = sum(len(copied.get(path) or (new and new.data) or b"") for path, _, new, _ in rebased)
            size += (len(rebased) - 1) * _BYTES_A_PATH
            copied_at = self.replica.mirrored

            def work(transaction: Transaction) -> None:
                if author.revives:
                    history.refuse_if_redacted_since(copied_at, transaction.tables)
                changes.apply(rebased, seen, copied, transaction)

            try:
                await self.replica.change(rebased[0].path, work, author, size, attached)
            except OSError as error:
                raise Outdated(rebased[0].path) if error.errno == errno.ESTALE else error from None
            for path in seen.keys() & self._files.by_path.keys():
                await self.catch_up(path)

        yield commit


def _require(entry: RemoteEntry, permissions: int) -> None:
    if permissions & ~entry.st_mode and os.geteuid() != 0:
        raise failure(errno.EACCES)
