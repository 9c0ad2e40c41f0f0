"""Reading a plain folder that an agent has written."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator

from backends.anchor import Anchor, Cursor, closing, open_file, readable
from policy.names import join


def read_tree(
    top: str, largest: int, wanted: Callable[[str], bool] = bool
) -> Iterator[tuple[str, os.stat_result, bytes | None]]:
    """Each `wanted` path below `top`, with the content of a readable file of up to `largest` bytes.

    No link is followed, and no path is too long or too deep.
    """
    with contextlib.closing(Anchor(top)) as anchor, contextlib.closing(Cursor(anchor)) as cursor:
        pending = [""]
        while pending:
            with closing(readable(cursor.enter(folder := pending.pop()))) as fd:
                for name in filter(lambda name: wanted(join(folder, name)), os.listdir(fd)):
                    with contextlib.suppress(FileNotFoundError):
                        st = os.lstat(name, dir_fd=fd)
                        pending += [join(folder, name)] if stat.S_ISDIR(st.st_mode) else []
                        is_small = stat.S_ISREG(st.st_mode) and st.st_size <= largest
                        yield join(folder, name), st, _content(fd, name) if is_small else None


def _content(folder: int, name: str) -> bytes | None:
    with contextlib.suppress(PermissionError), open(open_file(folder, name, os.O_RDONLY), "rb") as file:
        return file.read()
    return None
