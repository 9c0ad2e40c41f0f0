"""The only way to the disk: a folder descriptor and one name, never following a link."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator

from backends import syscalls
from policy.names import is_within, join

UMASK = 0o022
"""The daemon's, so that others cannot write to a folder that it or its git makes on the way."""
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2

_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
# With the kernel's 1.5 s for what is not watched, a change made in the store shows within two seconds.
_CACHE_SECONDS = 0.25
_CACHE_SIZE = 224
_CACHED_ANCESTORS = 128


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Anchor:
    """A trusted folder, and the way down from it. Paths are relative to it."""

    def __init__(self, path: str, cache_seconds: float = _CACHE_SECONDS) -> None:
        self._cache_seconds = cache_seconds
        self._fd = os.open(path, os.O_PATH | os.O_DIRECTORY)
        self._cache: dict[str, int] = {}
        self._expiry = 0.0

    def borrow(self, folder: str) -> int:
        """A cached descriptor of `folder`, good until the next call. For the event loop's thread alone."""
        now = time.monotonic()
        if now > self._expiry:
            self.forget()
            self._expiry = now + self._cache_seconds
        if fd := self._cache.get(folder):
            return fd
        fd = self._cached(folder, _CACHED_ANCESTORS)
        while len(self._cache) > _CACHE_SIZE:
            os.close(self._cache.pop(next(iter(self._cache))))
        return fd

    def _cached(self, folder: str, ancestors: int) -> int:
        """Open and cache `folder`, and so many of its `ancestors`, which a climb out of a deep tree needs."""
        if folder not in self._cache:
            parent, _, name = folder.rpartition("/")
            above = self._cached(parent, ancestors - 1) if parent and ancestors else None
            self._cache[folder] = self._walk(folder) if above is None else _open_folder(above, name)
        return self._cache[folder]

    def forget(self, emptied: str | None = None) -> None:
        """Close the cached descriptors, after a folder has moved; or only that of one that was `emptied`."""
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
        """The sorted names of its folders; none if `folder` itself is missing."""
        try:
            with self.folder(folder) as fd, closing(readable(fd)) as listing, os.scandir(listing) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, folder: str, name: str, limit: int) -> bytes:
        with self.folder(folder) as parent, closing(open_file(parent, name, os.O_RDONLY)) as fd:
            return os.read(fd, limit)

    def write_new(self, folder: str, name: str, data: bytes) -> None:
        """Create a file, unless the name is taken."""
        with self.folder(folder, create=True) as parent, contextlib.suppress(FileExistsError):
            fd = open_file(parent, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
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
                fd = _open_folder(above, name)
        return fd


class Cursor:
    """A place below an anchor that moves from folder to folder by the shortest way, following no link.

    So a walk of a deep tree costs a step for each folder, and holds one descriptor.
    """

    def __init__(self, anchor: Anchor, top: str = "") -> None:
        self._anchor, self._top = anchor, top
        self._fd = anchor._walk(top)
        self._path = ""
        self._above: list[tuple[int, int]] = []
        """The identity of each folder on the way down."""

    def enter(self, folder: str, *, create: bool = False) -> int:
        """A descriptor of `folder`, which lasts until the next call."""
        while not is_within(folder, self._path):
            self._climb()
        for name in filter(None, folder[len(self._path) :].split("/")):
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=self._fd)
            above = _identity(self._fd)
            self._move(_open_folder(self._fd, name), join(self._path, name))
            self._above.append(above)
        return self._fd

    def parent_of(self, path: str, *, create: bool = False) -> tuple[int, str]:
        """The folder that holds `path`, as `enter` gives it, and the name there."""
        folder, _, name = path.rpartition("/")
        return self.enter(folder, create=create), name or "."

    def _climb(self) -> None:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            self._move(os.open("..", _FOLDER, dir_fd=self._fd), self._path.rpartition("/")[0])
            if _identity(self._fd) == self._above.pop():
                return
        # The folder has been moved or locked, so `..` is not the way that we came.
        self._move(self._anchor._walk(self._top), "")
        self._above = []

    def _move(self, fd: int, path: str) -> None:
        os.close(self._fd)
        self._fd, self._path = fd, path

    def close(self) -> None:
        os.close(self._fd)


def _identity(fd: int) -> tuple[int, int]:
    st = os.fstat(fd)
    return st.st_dev, st.st_ino


def _open_folder(parent: int, name: str) -> int:
    if name == "..":
        raise OSError(errno.EINVAL, "a path in the store cannot hold `..`")
    return os.open(name, _FOLDER, dir_fd=parent)


def open_file(parent: int, name: str, flags: int, mode: int = 0) -> int:
    # O_NONBLOCK, in case a FIFO has been put in the file's place.
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, mode, dir_fd=parent)


def unmask(folder: int, name: str, mode: int) -> None:
    """Give a new entry what the daemon's umask took from `mode`. The kernel has applied its maker's own."""
    if mode & UMASK:
        with closing(open_file(folder, name, os.O_PATH)) as held:
            if not stat.S_ISLNK(made := os.fstat(held).st_mode):
                os.chmod(path_of(held), stat.S_IMODE(made) | mode & UMASK)


def write_all(fd: int, data: bytes, offset: int) -> None:
    """On a nearly full disk one write takes only a part, and it is the next that fails."""
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written


def append_all(fd: int, data: bytes) -> None:
    """Add all of `data` or none of it, and wait for the disk."""
    size, written = os.fstat(fd).st_size, 0
    try:
        while written < len(data):
            written += syscalls.append(fd, data[written:])
    except OSError:
        if os.fstat(fd).st_size == size + written:  # Or another writer's line would go too.
            os.ftruncate(fd, size)
        raise
    if data:
        os.fsync(fd)


def readable(folder: int) -> int:
    """A new descriptor of the folder that can be listed, which an O_PATH one cannot."""
    return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)


def sync_folder(path: str | os.PathLike[str], parent: int | None = None) -> None:
    """Wait until its names are on the disk."""
    with closing(os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)) as folder:
        os.fsync(folder)


def next_data(fd: int, offset: int) -> int | None:
    """Where the hole at `offset` ends. None if no data follows."""
    try:
        return os.lseek(fd, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return None


def path_of(fd: int) -> str:
    """A path to exactly this inode, for the calls that refuse an O_PATH descriptor."""
    return f"/proc/self/fd/{fd}"


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int = 0) -> None:
    if not flags:
        os.rename(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder)
    else:
        syscalls.renameat2(old_folder, old, new_folder, new, flags)


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)
