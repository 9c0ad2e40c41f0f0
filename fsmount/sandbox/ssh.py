"""ssh's system config, which a run needs copies of."""

import contextlib
import glob
import os
import re
import shlex
from pathlib import Path

_SSH_CONFIG = "/etc/ssh/ssh_config"
_SSH_INCLUDE = re.compile(rb"^[ \t]*include[ \t=]+(.*)$", re.I | re.M)


def ssh_includes() -> dict[str, bytes]:
    """In an ordinary user's sandbox root's files seem to be nobody's, and ssh refuses to include those."""
    copies: dict[str, bytes] = {}
    pending = [_SSH_CONFIG] if os.geteuid() else []
    while pending:
        path = os.path.realpath(pending.pop())
        if path not in copies and os.path.isfile(path):
            with contextlib.suppress(OSError, ValueError):
                copies[path] = Path(path).read_bytes()
                for line in _SSH_INCLUDE.findall(copies[path]):
                    for pattern in shlex.split(os.fsdecode(line), comments=True):
                        pending += glob.glob(os.path.join(os.path.dirname(_SSH_CONFIG), pattern))
    return copies
