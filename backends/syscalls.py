"""System calls that `os` lacks: always, or in a Python built against an old libc, as conda's and uv's are."""

import ctypes
import errno
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC, _RWF_APPEND, _FALLOC_FL_KEEP_SIZE = 1, 0x10, 1
_SYS_PIDFD_OPEN = 434  # On every architecture. glibc has a function for it only since 2.36.
_START = ctypes.c_long(0)


class _Buffer(ctypes.Structure):
    _fields_ = (("base", ctypes.c_char_p), ("length", ctypes.c_size_t))


def _call(function: str, *arguments: object) -> int:
    """A function that this libc lacks fails as a call that the kernel lacks."""
    try:
        result: int = getattr(_libc, function)(*arguments)
    except AttributeError:
        raise OSError(errno.ENOSYS, f"libc has no {function}") from None
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def syncfs(fd: int) -> None:
    _call("syncfs", fd)


def memfd_create(name: str) -> int:
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return _call("syscall", ctypes.c_long(_SYS_PIDFD_OPEN), ctypes.c_long(pid), ctypes.c_long(0))


def append(fd: int, data: bytes) -> int:
    """Write at the file's end, however it was opened."""
    return _call("pwritev2", fd, ctypes.byref(_Buffer(data, len(data))), 1, _START, _RWF_APPEND)


def reserve(fd: int, size: int) -> None:
    """Take the room for a file's first `size` bytes, where the filesystem can. Its length stays."""
    try:
        _call("fallocate64", fd, _FALLOC_FL_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size or 1))
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.ENOSYS):
            raise


def renameat2(old_folder: int, old: str, new_folder: int, new: str, flags: int) -> None:
    _call("renameat2", old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags)


def filesystem_type(fd: int) -> int:
    """The magic number that statfs(2) gives."""
    about = ctypes.create_string_buffer(256)
    _call("fstatfs", fd, about)
    return int(struct.unpack_from("l", about)[0] & 0xFFFFFFFF)
