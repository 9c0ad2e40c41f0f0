"""What a scratchpad's files count against its quota: the room they take, so holes are free."""

import stat

BLOCK = 4096
# Even an empty file takes an inode and a folder entry.
_LEAST = 512


def charge(mode: int, allocated: int = 0) -> int:
    return BLOCK if stat.S_ISDIR(mode) else max(allocated, _LEAST)


def blocks_touched(offset: int, size: int) -> tuple[int, int]:
    """The offset and the size of the range, widened to whole blocks."""
    start = offset - offset % BLOCK
    return start, -(-(offset + size - start) // BLOCK) * BLOCK
