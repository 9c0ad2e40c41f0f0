"""The only way to the disk: a folder descriptor and one name, never following a link."""

import contextlib
import ctypes
import errno
import os
import time
from collections.abc import Iterator

from backends.interface import failure

_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
# With the kernel's own 1.5 s, this keeps a change made in the store within two seconds of showing.
_CACHE_SECONDS = 0.25
_CACHE_SIZE = 224

_libc = ctypes.CDLL(None, use_errno=True)


class Anchor:
    """A trusted folder, and the way down from it. Paths are relative to it."""

    def __init__(self, path: str, cache_seconds: float = _CACHE_SECONDS) -> None:
        self._cache_seconds = cache_seconds
        self._fd = os.open(path, os.O_PATH | os.O_DIRECTORY)
        self._cache: dict[str, int] = {}
        self._expiry = 0.0

    def borrow(self, folder: str) -> int:
        """A descriptor that lasts until the next call. For the event loop's thread alone."""
        now = time.monotonic()
        if now > self._expiry:
            self.forget()
            self._expiry = now + self._cache_seconds
        fd = self._cache.get(folder)
        if fd is None:
            parent, _, name = folder.rpartition("/")
            above = self._cache.get(parent)
            if above is None and parent:
                above = self._cache[parent] = self._walk(parent)
            fd = self._cache[folder] = self._walk(folder) if above is None else _step(above, name)
            while len(self._cache) > _CACHE_SIZE:
                os.close(self._cache.pop(next(iter(self._cache))))
        return fd

    def forget(self, emptied: str | None = None) -> None:
        """Call when a folder has been moved or removed. One that was `emptied` first has none below it."""
        for folder in list(self._cache) if emptied is None else self._cache.keys() & {emptied}:
            os.close(self._cache.pop(folder))

    @contextlib.contextmanager
    def folder(self, folder: str, *, create: bool = False) -> Iterator[int]:
        """A descriptor of the caller's own, for any thread."""
        with closing(self._walk(folder, create)) as fd:
            yield fd

    def names(self, folder: str) -> list[str]:
        with self.folder(folder) as fd, closing(readable(fd)) as listing:
            return os.listdir(listing)

    def subfolders(self, folder: str) -> list[str]:
        """Sorted; none if `folder` itself is missing."""
        try:
            with self.folder(folder) as fd, closing(readable(fd)) as listing, os.scandir(listing) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, folder: str, name: str, limit: int) -> bytes:
        with self.folder(folder) as parent, closing(open_file(parent, name, os.O_RDONLY)) as fd:
            return os.read(fd, limit)

    def write_new(self, folder: str, name: str, data: bytes, mode: int = 0o644) -> None:
        """Create a file, unless the name is taken."""
        with self.folder(folder, create=True) as parent, contextlib.suppress(FileExistsError):
            fd = open_file(parent, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            try:
                with open(fd, "wb") as file:
                    file.write(data)
            except OSError:
                os.unlink(name, dir_fd=parent)
                raise

    def close(self) -> None:
        self.forget()
        os.close(self._fd)

    def _walk(self, folder: str, create: bool = False) -> int:
        fd = os.dup(self._fd)
        for name in folder.split("/") if folder else ():
            with closing(fd) as above:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, 0o755, dir_fd=above)
                fd = _step(above, name)
        return fd


def _step(parent: int, name: str) -> int:
    if name == "..":
        raise OSError(errno.EINVAL, "a path in the store cannot hold `..`")
    return os.open(name, _FOLDER, dir_fd=parent)


def open_file(parent: int, name: str, flags: int, mode: int = 0) -> int:
    # O_NONBLOCK, in case a FIFO has been put in the file's place.
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, mode, dir_fd=parent)


def readable(folder: int) -> int:
    return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)


def path_of(fd: int) -> str:
    """A path to exactly this inode, for the calls that refuse an O_PATH descriptor."""
    return f"/proc/self/fd/{fd}"


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int = 0) -> None:
    if not flags:
        os.rename(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder)
    elif _libc.renameat2(old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags):
        raise failure(ctypes.get_errno())


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)
