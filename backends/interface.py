"""What the VFS needs from a place that holds a slot's bytes.

Paths are relative to the slot, with "" for its top folder. No method follows a symlink. Failures are
OSError, and their errno reaches the caller. Every method that may wait is async: an implementation that
has its answer at hand returns without yielding, and one that waits for a disk or a network yields, which
holds up only its own slot.
"""

import os
from collections.abc import Callable
from typing import NamedTuple, Protocol

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Stat(Protocol):
    """The part of `os.stat_result` that is used. `st_dev` and `st_ino` only tell files apart."""

    @property
    def st_mode(self) -> int: ...
    @property
    def st_ino(self) -> int: ...
    @property
    def st_dev(self) -> int: ...
    @property
    def st_nlink(self) -> int: ...
    @property
    def st_uid(self) -> int: ...
    @property
    def st_gid(self) -> int: ...
    @property
    def st_size(self) -> int: ...
    @property
    def st_blocks(self) -> int: ...
    @property
    def st_atime_ns(self) -> int: ...
    @property
    def st_mtime_ns(self) -> int: ...
    @property
    def st_ctime_ns(self) -> int: ...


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


class Metadata(NamedTuple):
    """A change of metadata. None leaves a field as it is."""

    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime_ns: int | None = None
    mtime_ns: int | None = None


class Held(Protocol):
    """A file of any type. It stays itself when its name is changed or removed."""

    async def stat(self) -> Stat: ...

    async def change(self, metadata: Metadata) -> None: ...

    async def readlink(self) -> str: ...

    async def reopen(self, access: int) -> "File":
        """`access` is O_RDONLY, O_WRONLY or O_RDWR."""

    def close(self) -> None: ...


class File(Held, Protocol):
    """An open regular file."""

    async def read(self, offset: int, size: int) -> bytes: ...

    async def write(self, offset: int, data: bytes) -> int: ...

    async def append(self, data: bytes) -> int:
        """Write at the true end, wherever the caller believes that to be."""

    async def truncate(self, size: int) -> None: ...

    async def sync(self) -> None: ...

    async def unallocated(self, offset: int, size: int) -> int:
        """How many bytes of this range take no room yet."""


class Backend(Protocol):
    async def stat(self, path: str) -> Stat: ...

    async def names(self, folder: str) -> list[str]: ...

    async def walk(
        self, folder: str, descend: Callable[[str], bool] | None = None, *, strict: bool = False
    ) -> list[tuple[str, Stat]]:
        """Everything below `folder`, parents first. `descend` may be called in another thread.

        A folder that cannot be read is passed over, unless `strict`.
        """

    async def hold(self, path: str) -> Held: ...

    async def open(self, path: str, access: int) -> File:
        """A file opened for writing can also be read, if its mode allows."""

    async def create(self, path: str, mode: int, *, exclusive: bool) -> File:
        """Fails with EEXIST if the name is taken. `exclusive`: the caller relies on that, as on a lock."""

    async def mkdir(self, path: str, mode: int) -> None: ...

    async def mknod(self, path: str, mode: int) -> None: ...

    async def symlink(self, path: str, target: str) -> None: ...

    async def link(self, existing: str, path: str) -> None: ...

    async def remove(self, path: str, *, folder: bool) -> None: ...

    async def rename(self, old: str, new: str, flags: int, *, folders: bool) -> None:
        """`flags` are renameat2's. `folders` tells whether either name is a folder."""

    async def sync_folder(self, folder: str) -> None: ...
