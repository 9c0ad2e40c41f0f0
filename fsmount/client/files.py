"""Reading the files of a slot: in the mount, or without a tree from the daemon."""

import contextlib
import io
import os
import stat
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from backends.anchor import Anchor, Cursor, closing, open_file, readable
from fsmount.client.connection import Daemon
from fsmount.protocol import O_SEARCHING, Peek, Peeked
from policy.addresses import Address, SlotPath
from policy.errors import SlotfsError
from policy.names import behind_socket, join


class Entry(NamedTuple):
    path: str
    mode: int
    size: int
    time: float


class SlotFiles:
    """Paths start at the slot's top. The methods raise OSError."""

    def __init__(self, top: str) -> None:
        self.top = top

    def mode(self, path: str, *, follow: bool = True) -> int:
        """0 if nothing is there."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self._mode(path, follow)
        return 0

    def _mode(self, path: str, follow: bool) -> int:
        return os.stat(f"{self.top}/{path}", follow_symlinks=follow).st_mode

    def entries(self, folder: str) -> Iterator[Entry]:
        for entry in list(os.scandir(f"{self.top}/{folder}")):
            with contextlib.suppress(FileNotFoundError):
                st = entry.stat(follow_symlinks=False)
                yield Entry(join(folder, entry.name), st.st_mode, st.st_size, st.st_mtime)

    def open(self, path: str, *, is_seen: bool) -> IO[bytes]:
        """A read that the agent does not see must not count as its own."""
        extra = 0 if is_seen else O_SEARCHING
        return open(f"{self.top}/{path}", "rb", opener=lambda name, flags: os.open(name, flags | extra))


class _ServedFiles(SlotFiles):
    def _peek(self, path: str, how: Any) -> Peeked:
        home, address = behind_socket(self.top) or ("", "")
        with contextlib.closing(Daemon(home)) as daemon:
            found = daemon.ask(Peek(SlotPath(Address(address), path), how))
        if found.errno:
            raise OSError(found.errno, os.strerror(found.errno))
        return found

    def _mode(self, path: str, follow: bool) -> int:
        return self._peek(path, "stat" if follow else "lstat").mode

    def entries(self, folder: str) -> Iterator[Entry]:
        return (Entry(join(folder, name), *rest) for name, *rest in self._peek(folder, "list").entries)  # type: ignore[arg-type]

    def open(self, path: str, *, is_seen: bool) -> IO[bytes]:
        return io.BytesIO(self._peek(path, "read" if is_seen else "search").data)


def files_in(top: str) -> SlotFiles:
    return _ServedFiles(top) if behind_socket(top) else SlotFiles(top)


def mode_at(daemon: Daemon, place: SlotPath) -> int:
    """0 if nothing is there, or that cannot be told."""
    with contextlib.suppress(OSError, SlotfsError):
        files = files_in(daemon.folder_of(place.slot))
        return files.mode(place.path) or files.mode(place.path, follow=False)
    return 0


def read_tree(
    top: str, largest: int, wanted: Callable[[str], bool] = bool
) -> Iterator[tuple[Entry, bytes | None]]:
    """Each `wanted` path below `top`, with the content of a readable file of up to `largest` bytes.

    No link is followed, and no path is too long or too deep.
    """
    if behind_socket(top):
        yield from _read_served(files_in(top), largest, wanted)
        return
    with contextlib.closing(Anchor(top)) as anchor, contextlib.closing(Cursor(anchor)) as cursor:
        pending = [""]
        while pending:
            with closing(readable(cursor.enter(folder := pending.pop()))) as fd:
                for name in filter(lambda name: wanted(join(folder, name)), os.listdir(fd)):
                    with contextlib.suppress(FileNotFoundError):
                        st = os.lstat(name, dir_fd=fd)
                        pending += [join(folder, name)] if stat.S_ISDIR(st.st_mode) else []
                        is_small = stat.S_ISREG(st.st_mode) and st.st_size <= largest
                        yield (
                            Entry(join(folder, name), st.st_mode, st.st_size, st.st_mtime),
                            _content(fd, name) if is_small else None,
                        )


def _read_served(
    files: SlotFiles, largest: int, wanted: Callable[[str], bool]
) -> Iterator[tuple[Entry, bytes | None]]:
    pending = [""]
    while pending:
        for entry in (entry for entry in files.entries(pending.pop()) if wanted(entry.path)):
            pending += [entry.path] if stat.S_ISDIR(entry.mode) else []
            is_small = stat.S_ISREG(entry.mode) and entry.size <= largest
            yield entry, files.open(entry.path, is_seen=False).read() if is_small else None


def _content(folder: int, name: str) -> bytes | None:
    with contextlib.suppress(PermissionError), open(open_file(folder, name, os.O_RDONLY), "rb") as file:
        return file.read()
    return None
