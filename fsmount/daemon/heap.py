"""Keeping the daemon's resident memory near what it uses.

glibc gives each thread a heap of its own, and keeps what is freed in the middle of one. With worker threads
that handle whole files, each heap would creep up to the most that it has ever held.
"""

import ctypes
import gc
import itertools

import trio

_PAUSE_SECONDS, _PAUSES_AN_HOUR = 10.0, 360
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def share_one_heap() -> None:
    """Call before any thread starts. It also spares 64 MiB of address space a thread."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


async def keep_trimming() -> None:
    """Collect young garbage, and give free pages back. A full collection stalls requests, so it is rare."""
    for number in itertools.count(1):
        await trio.sleep(_PAUSE_SECONDS)
        gc.collect(1 if number % _PAUSES_AN_HOUR else 2)
        if _IS_GLIBC:
            _libc.malloc_trim(0)
