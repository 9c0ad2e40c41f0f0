"""Telling a folder from every other. An inode's number is not enough, since the next folder may get it."""

import ctypes
import os
import struct

_AT_FDCWD, _STATX_INO, _STATX_BTIME = -100, 0x100, 0x800
_libc = ctypes.CDLL(None)


def birth_of_folder(path: str) -> str | None:
    """`SECONDS:INODE`. None if it is not there, or its filesystem does not say when it was made."""
    about = ctypes.create_string_buffer(256)
    if _libc.statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_INO | _STATX_BTIME, about):
        return None
    known, inode, seconds, nanoseconds = struct.unpack_from("I28xQ40xqI", about)
    return f"{seconds}.{nanoseconds:09}:{inode}" if known & _STATX_BTIME else None


def time_of(birth: str | None) -> float:
    """0 if it is not known."""
    return float(birth.partition(":")[0]) if birth else 0
