"""Telling a file that cannot be read from a read that has failed."""

import contextlib
import errno
from collections.abc import Iterator

OUT_OF_REACH = (FileNotFoundError, NotADirectoryError, PermissionError)
"""What a backend raises for a path that is gone or locked. Any other error may be its server's."""
_TRANSIENT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)


def is_transient(error: OSError) -> bool:
    """Whether it says nothing about the file, as when descriptors have run out."""
    return error.errno in _TRANSIENT


@contextlib.contextmanager
def suppress_unreadable() -> Iterator[None]:
    """Pass over a local file that is missing, forbidden or of the wrong type. A transient error is raised."""
    try:
        yield
    except OSError as error:
        if is_transient(error):
            raise
