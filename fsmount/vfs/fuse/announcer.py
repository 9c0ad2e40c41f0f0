"""A script that goes through the motions of changes that the daemon has already made.

Only a system call on the mount raises a file event, and the daemon lets those of this process succeed without
effect. It is no thread of the daemon's, since one that waits on the mount would keep a killed daemon's locks.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys

_SET_PARENT_DEATH_SIGNAL, _AT_SYMLINK_NOFOLLOW = 1, 0x100
# With the time of access left out, a change of times counts as one of content.
_ONLY_MODIFIED_NOW = (ctypes.c_long * 4)(0, (1 << 30) - 2, 0, (1 << 30) - 1)
_libc = ctypes.CDLL(None)


def _enact(folder: int, name: bytes, event: str) -> None:
    if event == "deleted":
        os.unlink(name, dir_fd=folder)
    elif event == "folder created":
        os.mkdir(name, dir_fd=folder)
    elif event == "created":
        os.mknod(name, dir_fd=folder)
    else:
        _libc.utimensat(folder, name, _ONLY_MODIFIED_NOW, _AT_SYMLINK_NOFOLLOW)


def main(daemon: int, device: int) -> None:
    _libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    for line in sys.stdin.buffer if os.getppid() == daemon else ():
        path, event = json.loads(line)
        parent, name = os.path.split(path.encode("utf-8", "surrogateescape"))
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, folder := os.open(parent, os.O_PATH | os.O_DIRECTORY))
            if os.fstat(folder).st_dev == device:  # Anywhere else, the call would be for real.
                _enact(folder, name, event)
        os.write(0, b".")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
