"""Paths on the host: where one leads, what it holds, and which is free."""

import itertools
import os
import stat
from collections.abc import Iterator, Sequence

from policy.names import is_within

_MOST_LINKS = 40


def steps(path: str) -> Iterator[str]:
    """Every path that the kernel would visit to resolve the absolute `path`, symlinks included.

    Each is yielded before it is touched, so a caller can stop short of a place it must not enter.
    """
    pending, current, links = path.split("/")[::-1], "/", 0
    while pending and links <= _MOST_LINKS:
        step = os.path.normpath(os.path.join(current, pending.pop()))
        yield step
        if os.path.islink(step):
            target = os.readlink(step)
            pending += target.split("/")[::-1]
            links += 1
            if target.startswith("/"):
                current = "/"
        else:
            current = step


def free_path(start: str, ending: str = "") -> str:
    """The two joined, with `-2` or a higher number between them if that path is taken."""
    paths = (f"{start}{f'-{number}' if number > 1 else ''}{ending}" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def holds_home(folder: str) -> bool:
    """Whether the real path `folder` is the home folder, or above it."""
    return is_within(os.path.realpath(os.path.expanduser("~")), folder)


def passes_through(path: str, folders: Sequence[str]) -> bool:
    return any(is_within(step, folder) for step in steps(path) for folder in folders)


def is_public_program(path: str, avoid: Sequence[str]) -> bool:
    """Whether `path` is a regular file that everyone may execute, reached without entering `avoid`."""
    try:
        # /proc would show the daemon's own files, where the caller would be shown theirs.
        if passes_through(path, [*avoid, "/proc"]):
            return False
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return stat.S_ISREG(mode) and bool(mode & stat.S_IXOTH)
