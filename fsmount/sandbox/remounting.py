"""Guarding a path again in a live sandbox.

Linux removes a mount when its path is replaced from outside, as `git config` and most editors do.
"""

import contextlib
import ctypes
import fcntl
import os
from collections.abc import Iterator, Mapping

_NS_GET_USERNS = 0xB701
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 1, 32, 4096, 16384
_LOCKED = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # A remount has to repeat these.

_libc = ctypes.CDLL(None, use_errno=True)


class Remounter:
    def __init__(self, guarded: Mapping[str, bool]) -> None:
        """`guarded` says of each path whether it is hidden, or only read-only."""
        self._guarded, self._starter = guarded, os.getpid()
        self._seen = {path: identity_of(path) for path in guarded}

    def patrol(self) -> Iterator[str]:
        """Yields notices."""
        for path, is_hidden in sorted(self._guarded.items()):
            now = identity_of(path)
            if now and now != self._seen[path] and (namespace := self._namespace()):
                self._seen[path] = now
                if not (child := os.fork()):  # There is no way back out of the namespaces.
                    os._exit(0 if _mount(namespace, path, is_hidden) else 1)
                if os.waitpid(child, 0)[1]:
                    yield f"{path} was replaced during the run, which could then reach it. Check it."

    def _namespace(self) -> str | None:
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            for process in psutil.Process(self._starter).children(recursive=True):
                if os.readlink(path := f"/proc/{process.pid}/ns/mnt") != os.readlink("/proc/self/ns/mnt"):
                    return path
        return None


def identity_of(path: str) -> tuple[int, int] | None:
    """With the time of its last change, since a new file may get the number of the one before the last."""
    with contextlib.suppress(OSError):
        st = os.lstat(path)
        return st.st_ino, 0 if os.path.isdir(path) else st.st_ctime_ns
    return None


def _mount(namespace: str, path: str, is_hidden: bool) -> bool:
    with contextlib.suppress(OSError):
        mounts = os.open(namespace, os.O_RDONLY)
        if _libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), 0) or _libc.setns(mounts, 0):
            return False
        target = os.fsencode(path)

        def mount(source: bytes, kind: bytes | None, flags: int) -> bool:
            return not _libc.mount(source, target, kind, ctypes.c_ulong(flags), None)

        def make_read_only() -> bool:
            return mount(b"", None, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(path).f_flag & _LOCKED)

        if make_read_only():  # Only a mount allows that, so the file was changed in place.
            return True
        if is_hidden and os.path.isdir(path):
            return mount(b"tmpfs", b"tmpfs", _READ_ONLY)
        return mount(b"/dev/null" if is_hidden else target, None, _BIND | _RECURSIVE) and make_read_only()
    return False
