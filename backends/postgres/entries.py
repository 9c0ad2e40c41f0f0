"""What the database knows of a path, and what one look at the database gives."""

import os
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple

_UID, _GID = os.getuid(), os.getgid()


class RemoteEntry(NamedTuple):
    """A path's metadata, usable as a `Stat`. The names of its fields are part of the database's format."""

    path: str
    st_mode: int
    st_ino: int
    st_atime_ns: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_size: int = 0
    st_nlink: int = 1
    content: str = ""
    """Names the content's pieces. A replacement gets a new name, and an append adds a piece."""
    pieces: int = 0
    target: str = ""
    """Where a symlink leads."""

    @property
    def version(self) -> tuple[int, str, int]:
        """Equal as long as it is the same file with the same content."""
        return self.st_ino, self.content, self.pieces

    @property
    def st_dev(self) -> int:
        return 0

    @property
    def st_uid(self) -> int:
        return _UID

    @property
    def st_gid(self) -> int:
        return _GID

    @property
    def st_blocks(self) -> int:
        return -(-self.st_size // 512)

    def modified(self, size: int) -> "RemoteEntry":
        now = time.time_ns()
        return self._replace(st_size=size, st_mtime_ns=now, st_ctime_ns=now)


def new_entry(path: str, mode: int, target: str = "") -> RemoteEntry:
    now = time.time_ns()
    return RemoteEntry(
        path, mode, secrets.randbits(63), now, now, now, len(os.fsencode(target)), target=target
    )


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


class Copy(NamedTuple):
    entry: RemoteEntry
    data: bytes


class Snapshot(NamedTuple):
    """Some paths, or all, as they were after one change."""

    sequence: int
    """The number of that change."""
    entries: Mapping[str, RemoteEntry | None]
    """None: nothing is at the path."""
    contents: Mapping[str, bytes]
    is_listing: bool = False
    is_partial: bool = False
    """Some entries that were asked for could not be read."""
    unreadable: tuple[str, ...] = ()
    """The files whose content could not be read."""
