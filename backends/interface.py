"""What the VFS needs from a place that holds a slot's bytes.

Paths are relative to the slot, with "" for its top folder. No method follows a symlink. Failures are
OSError, and their errno reaches the caller. Every method that may wait is async: an implementation that
has its answer at hand returns without yielding, and one that waits for a disk or a network yields, which
holds up only its own slot. Each change names its author, which a remote memory commits with it.
"""

import errno
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, NamedTuple, Protocol

from backends.anchor import failure
from backends.postgres.entries import RemoteEntry
from backends.staging import Intent
from policy.addresses import SlotPath
from policy.callers import NOBODY, Author
from policy.edits import Edit
from policy.slots import SlotSpec

if TYPE_CHECKING:
    from backends.postgres.records import Update
    from backends.postgres.replica import Replica
    from backends.watcher import InotifyWatch

Attached = Sequence["Update"]
"""Records that a remote memory commits together with a change. A local one has none, and ignores them."""


class PlainStat(NamedTuple):
    """A `Stat` for what is not on a disk."""

    st_mode: int
    st_uid: int
    st_gid: int
    st_size: int
    st_atime_ns: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_blocks: int = 0
    st_nlink: int = 1
    st_ino: int = 0
    st_dev: int = 0


Stat = os.stat_result | PlainStat | RemoteEntry
"""A file's attributes. `st_dev` and `st_ino` only tell files apart."""


class Metadata(NamedTuple):
    """A change of metadata. None leaves a field as it is."""

    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime_ns: int | None = None
    mtime_ns: int | None = None


class PathHandle(Protocol):
    """A file of any type. It stays itself when its name is changed or removed."""

    async def stat(self) -> Stat: ...

    async def change(self, metadata: Metadata, author: Author = NOBODY) -> None: ...

    async def readlink(self) -> str: ...

    async def reopen(self, access: int) -> "File":
        """`access` is O_RDONLY, O_WRONLY or O_RDWR."""

    def close(self) -> None: ...


class File(PathHandle, Protocol):
    """An open regular file. The last five members matter only where the backend `commits_at_close`."""

    @property
    def descriptor(self) -> int | None:
        """Its descriptor, if it has one, by which another process could keep it open."""

    async def read(self, offset: int, size: int) -> bytes: ...

    async def write(self, offset: int, data: bytes, author: Author) -> int: ...

    async def append(self, data: bytes, author: Author, attached: Attached) -> int:
        """Write at the true end, wherever the caller believes that to be."""

    async def truncate(self, size: int, author: Author) -> None: ...

    async def sync(self) -> None: ...

    async def unallocated(self, offset: int, size: int) -> int:
        """How many bytes of this range take no room yet."""

    @property
    def is_pending(self) -> bool:
        """Whether the file has changes, by any opener, that are not committed."""

    @property
    def has_written(self) -> bool:
        """Whether this opener has written since it last committed."""

    @property
    def landed_on(self) -> Stat | None:
        """What the last append followed, if that was an outside change that had not been seen."""

    async def commit(self) -> None:
        """Commit what this opener has written. Fails with ESTALE if the file has changed outside."""

    async def release(self) -> None:
        """At a writer's last close. Like `commit`, and also for a bare truncation or a new empty file."""


class Health(NamedTuple):
    warning: str | None = None
    """For agents, if the slot is unavailable or may be stale."""
    problem: str | None = None
    """For the owner, with the remedy. It may name hosts and files."""
    is_listed: bool = True
    """Whether a listing would be answered at once."""
    cache: dict[str, int] | None = None
    """Its `size` and `limit`, if there is one."""


class ChangeFeed(Protocol):
    """Told of changes that do not pass the mount. It must not wait."""

    def changed(self, paths: list[str]) -> None:
        """A local backend also tells of the mount's own changes, since it cannot know them apart."""

    def lost(self, *, watches_too: bool = False) -> None:
        """Anything may have changed. With `watches_too`, any folder may have been watched, and is not now."""

    async def flush(self) -> None:
        """Wait until the slot's observers have been told of all that the feed has."""

    def detached(self, path: str) -> None:
        """The file that is open at `path` has stopped being the one that is there."""


class Readable(Protocol):
    """What an edit copies from."""

    async def stat(self) -> Stat: ...

    async def read(self, offset: int, size: int) -> bytes: ...

    def close(self) -> None: ...


Commit = Callable[[Sequence[Edit], Collection[str]], Awaitable[None]]
"""Makes the staged edits, rebased and in working order. The paths are those that are open for writing."""
OpenSource = Callable[[SlotPath], Awaitable[Readable]]


class Backend(ABC):
    """The defaults are those of a local disk."""

    outsider = NOBODY
    """Who makes the changes that do not pass the mount."""
    commits_at_close = False
    """Whether what is written is kept back until `File.commit`."""
    replica: "Replica | None" = None
    """A remote memory's, through which a team shares its history and its proposals."""

    def __init__(self, spec: SlotSpec) -> None:
        self.spec = spec

    def configure(self, spec: SlotSpec) -> None:
        """For new rules. The source is equal to the old one."""
        self.spec = spec

    @abstractmethod
    async def prepare(self) -> None:
        """Make or join the place, if that is needed. It may be called again."""

    def watch(self, feed: ChangeFeed) -> None:
        self.feed = feed

    def watch_folder(self, folder: str, *, is_needed: bool) -> "InotifyWatch | None":
        """Watch a folder, or return None if that is not possible. Unless `is_needed`, it is for speed."""
        return None

    @property
    def trusts_watches(self) -> bool:
        return False

    def health(self) -> Health:
        return Health()

    async def ready(self) -> None:
        """Wait, for a few seconds at most, until what is in the slot is known."""
        return

    def refresh_soon(self) -> None:
        """Look for outside changes that the feed may have missed."""
        return

    def poll(self) -> None:
        """Tell the feed now of the outside changes that can be known without waiting."""
        return

    def tick(self) -> None:
        """Called about once a second, for a memory."""
        return

    async def catch_up(self, path: str) -> None:
        """Let what is open at `path` take in a change that the feed has told of."""
        return

    def known_type(self, path: str) -> int | None:
        """Just after the feed has told of `path`: the type of file there, 0 for none, None if unknown."""
        return None

    def leave(self) -> AbstractContextManager[None]:
        """Drop all copies, until the next `prepare`. Inside, open files can still be read, to save them."""
        return nullcontext()

    async def peek(self, path: str, offset: int, size: int) -> tuple[Stat, bytes]:
        """A part of a regular file, for the daemon's own use."""
        if not stat.S_ISREG((await self.stat(path)).st_mode):
            raise failure(errno.EINVAL)
        with closing(await self.open(path, os.O_RDONLY)) as file:
            st = await file.stat()
            return st, await file.read(offset, min(size, st.st_size))

    @abstractmethod
    async def stat(self, path: str) -> Stat: ...

    @abstractmethod
    async def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def scan(
        self, folder: str, descend: Callable[[str], bool] | None = None, *, strict: bool = False
    ) -> AsyncIterator[tuple[str, Stat]]:
        """Everything below `folder`, parents first. `descend` may be called in another thread.

        A folder that cannot be read is passed over, unless `strict`.
        """

    async def walk(
        self, folder: str, descend: Callable[[str], bool] | None = None, *, strict: bool = False
    ) -> list[tuple[str, Stat]]:
        """All of a `scan` at once, which takes nearly 1 KB an entry."""
        return [entry async for entry in self.scan(folder, descend, strict=strict)]

    @abstractmethod
    async def hold(self, path: str) -> PathHandle: ...

    @abstractmethod
    async def open(self, path: str, access: int) -> File:
        """Open a regular file. One opened for writing can also be read, if its mode allows."""

    @abstractmethod
    async def create(self, path: str, mode: int, author: Author, *, exclusive: bool) -> File:
        """Fails with EEXIST if the name is taken. `exclusive`: the caller relies on that, as on a lock."""

    @abstractmethod
    async def mkdir(self, path: str, mode: int, author: Author) -> None: ...

    @abstractmethod
    async def mknod(self, path: str, mode: int, author: Author) -> None: ...

    @abstractmethod
    async def symlink(self, path: str, target: str, author: Author) -> None: ...

    @abstractmethod
    async def link(self, existing: str, path: str) -> None: ...

    @abstractmethod
    async def remove(self, path: str, expected: Stat, author: Author) -> None:
        """`expected` is what history has saved. A backend that can tell fails with ESTALE on another."""

    @abstractmethod
    async def rename(
        self, old: str, new: str, flags: int, expected: Stat | None, author: Author, *, folders: bool
    ) -> None:
        """`flags` are renameat2's, and `expected` is what is at `new`. `folders`: either name is one."""

    @abstractmethod
    async def sync_folder(self, folder: str) -> None: ...

    @abstractmethod
    def staged(
        self, edits: Sequence[Edit], author: Author, open_source: OpenSource | None, attached: Attached
    ) -> AbstractAsyncContextManager[Commit]:
        """Get edits ready, while others go on using the slot. The commit makes all of them or none."""

    def recovered(self, intent: Intent) -> AbstractAsyncContextManager[None]:
        """Finish the edits that an earlier daemon had committed. They are forgotten on exit."""
        return nullcontext()
