"""A script that goes through the motions of changes that the daemon has already made.

Only a system call on the mount raises a file event, and the daemon lets those of this process succeed without
effect. It is no thread of the daemon's, since one that waits on the mount would keep a killed daemon's locks.
"""

import contextlib
import ctypes
import marshal
import os
import signal
import sys

_SET_PARENT_DEATH_SIGNAL, _AT_SYMLINK_NOFOLLOW = 1, 0x100
# With the time of access left out, a change of times counts as one of content.
_ONLY_MODIFIED_NOW = (ctypes.c_long * 4)(0, (1 << 30) - 2, 0, (1 << 30) - 1)
_CALLS = {"deleted": os.unlink, "folder deleted": os.rmdir, "folder created": os.mkdir, "created": os.mknod}

if __name__ == "__main__":
    libc = ctypes.CDLL(None)
    libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    daemon, device, events = marshal.load(sys.stdin.buffer)
    for parent, name, event in events if os.getppid() == daemon else ():
        # Any failure costs only that event.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, folder := os.open(parent, os.O_PATH | os.O_DIRECTORY))
            if os.fstat(folder).st_dev == device:  # Anywhere else, the call would be for real.
                if event in _CALLS:
                    _CALLS[event](name, dir_fd=folder)
                if event in ("created", "modified"):
                    libc.utimensat(folder, name, _ONLY_MODIFIED_NOW, _AT_SYMLINK_NOFOLLOW)
