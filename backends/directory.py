"""A slot that is a folder on a local disk."""

import contextlib
import os
import stat
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar, Self

import trio

from backends import syscalls
from backends.anchor import (
    RENAME_EXCHANGE,
    UMASK,
    Anchor,
    Cursor,
    closing,
    next_data,
    open_file,
    path_of,
    readable,
    rename,
    unmask,
    write_all,
)
from backends.interface import Attached, Backend, Commit, Metadata, OpenSource, Readable, Stat
from backends.resources import Resources
from backends.staging import Intent, Staging, new_intent
from backends.store import folder_of
from backends.watcher import InotifyWatch
from policy.callers import NOBODY, Author
from policy.config.readers import Readers, read_text
from policy.edits import Edit
from policy.names import is_within, join
from policy.slots import SlotSpec
from policy.sources import IN_STORE, Locator, Source
from policy.versions import is_versioned

# Giving back more blocks than this takes long enough for other callers to notice.
_MANY_BLOCKS = 2048
_LARGE_READ = 1 << 21
_LARGE_FOLDER = 64 * 1024
_ENTRIES_A_TURN = 2000
_RESCAN_SECONDS = 0.9
_MOST_REMOVALS = 20_000


class LocalFile:
    """Both `PathHandle` and `File`; an O_PATH descriptor serves the former only."""

    __slots__ = ("_blocks", "_fd")

    is_pending = has_written = False
    landed_on = None

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._blocks = 0

    @property
    def descriptor(self) -> int:
        return self._fd

    async def stat(self) -> Stat:
        st = os.fstat(self._fd)
        self._blocks = st.st_blocks
        return st

    async def change(self, metadata: Metadata, author: Author = NOBODY) -> None:
        path = path_of(self._fd)
        mode, uid, gid, atime, mtime = metadata
        if uid is not None or gid is not None:
            os.chown(path, -1 if uid is None else uid, -1 if gid is None else gid)
        if mode is not None:
            os.chmod(path, mode)
        if atime is not None or mtime is not None:
            atime = os.fstat(self._fd).st_atime_ns if atime is None else atime
            os.utime(path, ns=(atime, os.fstat(self._fd).st_mtime_ns if mtime is None else mtime))

    async def readlink(self) -> str:
        return os.readlink("", dir_fd=self._fd)

    async def reopen(self, access: int) -> "LocalFile":
        return _open_widest(lambda flags: os.open(path_of(self._fd), flags | os.O_NONBLOCK), access)

    async def read(self, offset: int, size: int) -> bytes:
        if size > _LARGE_READ:
            return await trio.to_thread.run_sync(os.pread, self._fd, size, offset)
        return os.pread(self._fd, size, offset)

    async def write(self, offset: int, data: bytes, author: Author) -> int:
        return os.pwrite(self._fd, data, offset)

    async def append(self, data: bytes, author: Author, attached: Attached) -> int:
        return syscalls.append(self._fd, data)

    async def truncate(self, size: int, author: Author) -> None:
        if self._blocks > _MANY_BLOCKS:
            await trio.to_thread.run_sync(os.ftruncate, self._fd, size)
        else:
            os.ftruncate(self._fd, size)

    async def sync(self) -> None:
        await trio.to_thread.run_sync(os.fsync, self._fd)

    async def commit(self) -> None:
        """Each write was a commit."""

    release = commit

    async def unallocated(self, offset: int, size: int) -> int:
        end, holes = offset + size, 0
        while offset < end:
            found = next_data(self._fd, offset)
            data = end if found is None else min(found, end)
            holes += data - offset
            offset = end if data == end else os.lseek(self._fd, data, os.SEEK_HOLE)
        return holes

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        # The last close of a deleted file frees its blocks.
        if self._blocks > _MANY_BLOCKS and os.fstat(fd).st_nlink == 0:
            trio.lowlevel.start_thread_soon(lambda: os.close(fd), lambda outcome: None)
        else:
            os.close(fd)


def _open_widest(opener: Callable[[int], int], access: int) -> LocalFile:
    """Open a writer's file for reading too, if its mode allows: history reads what was written."""
    if access == os.O_WRONLY:
        try:
            return LocalFile(opener(os.O_RDWR))
        except PermissionError:
            pass
    return LocalFile(opener(access))


@dataclass(frozen=True)
class DirectorySource(Source):
    """A slot in a folder of the user's."""

    settings: ClassVar[Readers] = {"path": read_text}

    path: str

    @classmethod
    def from_block(cls, settings: Mapping[str, Any], where: Callable[[str], str]) -> Source:
        return cls(declared_at=where("path"), **settings) if settings else IN_STORE

    def located(self, locator: Locator) -> Self:
        return replace(self, path=locator.real(self.path))

    @property
    def folders(self) -> Sequence[str]:
        return (self.path,)


def open_directory(spec: SlotSpec, source: Source, resources: Resources) -> Backend:
    if source.folders:
        return DirectoryBackend(spec, resources, resources.root, source.folders[0].lstrip("/"))
    return DirectoryBackend(spec, resources, resources.store.anchor, folder_of(spec.address))


class DirectoryBackend(Backend):
    """Serves whatever folder is at `root` now, also after that has been replaced.

    Each folder of a memory is watched from when it is first walked, and any other when that is asked for.
    """

    tops: ClassVar[Sequence[str]] = ("",)
    """The folders whose parents are not the slot's, so that no watch tells of one that is put in place."""

    def __init__(self, spec: SlotSpec, resources: Resources, anchor: Anchor, root: str) -> None:
        super().__init__(spec)
        self._anchor = anchor
        self._root = root
        self._store, self._watcher = resources.store, resources.watcher
        self._walked: dict[str, InotifyWatch] = {}
        self._hears_all = True
        self._has_watches = False
        self._removed = Counter[str]()
        """How often we have removed each path since the watcher last reported."""
        self._tops: list[int] = []
        self._next_rescan = self._next_attempt = 0.0

    def watch_folder(self, folder: str, *, is_needed: bool) -> InotifyWatch | None:
        if not is_needed and (not self._watcher.has_room or time.monotonic() < self._next_attempt):
            return None
        watch = self._watcher.add(self, self._anchor.borrow(self._full(folder)), folder)
        self._has_watches |= watch is not None
        if watch is None:
            self._next_attempt = time.monotonic() + _RESCAN_SECONDS
        return watch

    @property
    def trusts_watches(self) -> bool:
        return self._watcher.is_trusted

    def _watch_walked(self, fd: int, folder: str) -> None:
        if self.spec.is_memory and is_versioned(folder or "."):
            old, new = self._walked.pop(folder, None), self._watcher.add(self, fd, folder)
            if old is not None:
                old.close()
            if new is None:
                self._hears_all = False
            else:
                self._walked[folder], self._has_watches = new, True

    def _note_removal(self, path: str) -> None:
        if self._has_watches and len(self._removed) < _MOST_REMOVALS:
            self._removed[path] += 1

    def heard(self, paths: Mapping[str, int], *, moves_folders: bool) -> None:
        if moves_folders:
            self._anchor.forget()
        ours, self._removed = self._removed, Counter()
        if "" in paths:
            self.lost()
        elif others := [path for path, removals in paths.items() if not removals or removals != ours[path]]:
            self.feed.changed(others)
        if gone := {path for path, removals in paths.items() if removals and path in self._walked}:
            for folder in list(self._walked):
                if not gone.isdisjoint(accumulate(folder.split("/"), "{}/{}".format)):
                    self._unwatch(folder)

    def _unwatch(self, folder: str) -> None:
        if watch := self._walked.pop(folder, None):
            watch.close()

    def lost(self) -> None:
        self._removed.clear()
        self._anchor.forget()
        self.feed.lost()

    def poll(self) -> None:
        self._watcher.deliver()
        self._look_at_tops()

    def tick(self) -> None:
        top = self._walked.get("")
        if self.spec.source.folders or not (top and top.is_live and self._hears_all):
            self._look_at_tops()

    def _look_at_tops(self) -> None:
        tops, now = [self._identity_of(path) for path in self.tops], time.monotonic()
        known, self._tops = self._tops, tops
        if known and tops != known:
            self.lost()
        elif not self._hears_all and now > self._next_rescan:
            self._next_rescan = now + _RESCAN_SECONDS
            self.feed.changed([""])

    def _identity_of(self, path: str) -> int:
        try:
            folder, name = self._at(path)
            return os.stat(name, dir_fd=folder, follow_symlinks=False).st_ino
        except OSError:
            return 0

    async def prepare(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._anchor.folder(self._root):
            return
        with self._anchor.folder(self._root, create=True) as made:
            for name, data in self.spec.starters.items():
                if data is None:
                    os.mkdir(name, 0o755, dir_fd=made)
                else:
                    self._anchor.write_new(self._root, name, data)

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root

    def _at(self, path: str) -> tuple[int, str]:
        folder, _, name = (f"{self._root}/{path}" if path else self._root).rpartition("/")
        return self._anchor.borrow(folder), name

    async def stat(self, path: str) -> Stat:
        folder, name = self._at(path)
        return os.stat(name, dir_fd=folder, follow_symlinks=False)

    async def names(self, folder: str) -> list[str]:
        with closing(readable(self._anchor.borrow(self._full(folder)))) as fd:
            if os.fstat(fd).st_size > _LARGE_FOLDER:
                return await trio.to_thread.run_sync(os.listdir, fd)
            return os.listdir(fd)

    async def scan(
        self, folder: str, descend: Callable[[str], bool] | None = None, *, strict: bool = False
    ) -> AsyncIterator[tuple[str, Stat]]:
        pending = [folder]
        while pending:
            for entry in await trio.to_thread.run_sync(self._scan_some, pending, descend, strict):
                yield entry

    def _scan_some(
        self, pending: list[str], descend: Callable[[str], bool] | None, strict: bool
    ) -> list[tuple[str, Stat]]:
        found: list[tuple[str, Stat]] = []
        with contextlib.closing(Cursor(self._anchor)) as cursor:
            while pending and len(found) < _ENTRIES_A_TURN:
                try:
                    entries = self._entries(cursor, pending.pop())
                except (FileNotFoundError, NotADirectoryError):
                    continue
                except PermissionError:
                    if strict:
                        raise
                    continue
                found += entries
                folders = (path for path, st in entries if stat.S_ISDIR(st.st_mode))
                pending += folders if descend is None else filter(descend, folders)
        return found

    def _entries(self, cursor: Cursor, folder: str) -> list[tuple[str, Stat]]:
        entries: list[tuple[str, Stat]] = []
        with closing(readable(cursor.enter(self._full(folder)))) as fd:
            # Before it is listed, so that nothing is missed in between.
            self._watch_walked(fd, folder)
            for name in os.listdir(fd):
                try:
                    entries.append((join(folder, name), os.stat(name, dir_fd=fd, follow_symlinks=False)))
                except FileNotFoundError:
                    continue
        return entries

    async def hold(self, path: str) -> LocalFile:
        folder, name = self._at(path)
        return LocalFile(open_file(folder, name, os.O_PATH))

    async def open(self, path: str, access: int) -> LocalFile:
        folder, name = self._at(path)
        return _open_widest(lambda flags: open_file(folder, name, flags), access)

    async def create(self, path: str, mode: int, author: Author, *, exclusive: bool) -> LocalFile:
        folder, name = self._at(path)
        fd = open_file(folder, name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        if mode & UMASK:  # As `unmask` does, without opening the file again.
            os.fchmod(fd, stat.S_IMODE(os.fstat(fd).st_mode) | mode & UMASK)
        return LocalFile(fd)

    async def mkdir(self, path: str, mode: int, author: Author) -> None:
        folder, name = self._at(path)
        os.mkdir(name, mode, dir_fd=folder)
        unmask(folder, name, mode)
        if self.spec.is_memory:
            try:
                self._watch_walked(self._anchor.borrow(self._full(path)), path)
            except OSError:  # The folder is made all the same, so rescans have to stand in for its watch.
                self._hears_all = False

    async def mknod(self, path: str, mode: int, author: Author) -> None:
        folder, name = self._at(path)
        os.mknod(name, mode, dir_fd=folder)
        unmask(folder, name, mode)

    async def symlink(self, path: str, target: str, author: Author) -> None:
        folder, name = self._at(path)
        os.symlink(target, name, dir_fd=folder)

    async def link(self, existing: str, path: str) -> None:
        borrowed, old = self._at(existing)
        with closing(os.dup(borrowed)) as source:
            folder, new = self._at(path)
            os.link(old, new, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)

    async def remove(self, path: str, expected: Stat, author: Author) -> None:
        parent, name = self._at(path)
        if stat.S_ISDIR(expected.st_mode):
            os.rmdir(name, dir_fd=parent)
            self._anchor.forget(self._full(path))
            self._unwatch(path)
        else:
            os.unlink(name, dir_fd=parent)
        self._note_removal(path)

    async def rename(
        self, old: str, new: str, flags: int, expected: Stat | None, author: Author, *, folders: bool
    ) -> None:
        parent, old_name = self._at(old)
        if old.rpartition("/")[0] == new.rpartition("/")[0] and old not in self.tops and new not in self.tops:
            rename(parent, old_name, parent, new.rpartition("/")[2], flags)
        else:
            with closing(os.dup(parent)) as source:
                rename(source, old_name, *self._at(new), flags)
        self._note_removal(old)
        if folders:
            self._anchor.forget()
            self._move_watches({old: new} | ({new: old} if flags & RENAME_EXCHANGE else {}))

    def _move_watches(self, moves: Mapping[str, str]) -> None:
        moved = [
            (new + path[len(old) :], watch)
            for old, new in moves.items()
            for path in list(self._walked)
            if is_within(path, old) and (watch := self._walked.pop(path, None))
        ]
        for path, watch in moved:
            watch.folder, self._walked[path] = path, watch

    async def sync_folder(self, folder: str) -> None:
        with closing(readable(self._anchor.borrow(self._full(folder)))) as fd:
            await trio.to_thread.run_sync(os.fsync, fd)

    @contextlib.asynccontextmanager
    async def staged(
        self, edits: Sequence[Edit], author: Author, open_source: OpenSource | None, attached: Attached
    ) -> AsyncIterator[Commit]:
        async def commit(rebased: Sequence[Edit], open_for_writing: Collection[str]) -> None:
            try:
                await trio.to_thread.run_sync(staging.commit, rebased, open_for_writing)
            finally:
                self._anchor.forget()

        async with self._staging(new_intent(self.spec.address, author)) as staging:
            await trio.to_thread.run_sync(staging.begin)
            for edit in edits:
                await trio.to_thread.run_sync(staging.stage, edit)
                if edit.source and open_source:
                    with contextlib.closing(await open_source(edit.source)) as source:
                        await self._copy(source, f"{staging.intent.name}/{staging.names[edit.path]}")
            yield commit

    async def _copy(self, source: Readable, path: str) -> None:
        with contextlib.closing(await self.open(path, os.O_WRONLY)) as copy:
            offset, st = 0, await source.stat()
            while chunk := await source.read(offset, 2 * _LARGE_READ):
                if chunk != bytes(len(chunk)):  # A hole stays one.
                    await trio.to_thread.run_sync(write_all, copy.descriptor, chunk, offset)
                offset += len(chunk)
            await copy.truncate(offset, NOBODY)
            await copy.change(Metadata(atime_ns=st.st_atime_ns, mtime_ns=st.st_mtime_ns))
            await copy.sync()

    @contextlib.asynccontextmanager
    async def recovered(self, intent: Intent) -> AsyncIterator[None]:
        async with self._staging(intent) as staging:
            with contextlib.suppress(FileNotFoundError):  # The crash came after its last step.
                await trio.to_thread.run_sync(staging.finish)
            yield

    @contextlib.asynccontextmanager
    async def _staging(self, intent: Intent) -> AsyncIterator[Staging]:
        staging = Staging(self._store, self._anchor, self._full, intent)
        try:
            yield staging
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(staging.discard)
