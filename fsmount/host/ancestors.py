"""The processes above one, and what they know if its own environment has been emptied."""

import contextlib
import os
from collections.abc import Iterator
from itertools import islice

_GONE_OR_FOREIGN = (FileNotFoundError, ProcessLookupError, PermissionError)


def lineage(thread: int) -> Iterator[int]:
    """The thread's process, then its ancestors, as far as /proc shows them."""
    (process, parent), hidden = _ids_of(thread), 0
    yield process
    while parent > 1:
        yield parent
        try:
            _, parent = _ids_of(parent)
        except _GONE_OR_FOREIGN:
            if parent == hidden:  # It is another user's, and /proc is mounted with `hidepid`.
                return
            hidden, parent = parent, _ids_of(thread)[1]  # Or it has just exited, so start over.


def _ids_of(thread: int) -> tuple[int, int]:
    """Its process's, and that one's parent's."""
    with open(f"/proc/{thread}/status", "rb") as status:
        fields = dict(line.split(b":", 1) for line in status.read().split(b"\n")[1:8])
    return int(fields[b"Tgid"]), int(fields[b"PPid"])


def ancestor_environments() -> Iterator[dict[str, str]]:
    """From the parent up, as far as they can be read."""
    with contextlib.suppress(*_GONE_OR_FOREIGN):
        for pid in islice(lineage(os.getpid()), 1, None):
            with open(f"/proc/{pid}/environ", "rb") as file:
                yield dict(entry.partition("=")[::2] for entry in os.fsdecode(file.read()).split("\0"))


def rejoin_run() -> bool:
    """Set $SLOTFS_SLOTS again in a run without a sandbox, whose `slotfs` holds that folder open."""
    with contextlib.suppress(*_GONE_OR_FOREIGN):
        for pid in islice(lineage(os.getpid()), 1, None):
            with open(f"/proc/{pid}/comm", "rb") as name:
                if name.read() != b"slotfs\n":
                    continue
            for entry in list(os.scandir(f"/proc/{pid}/fd")):
                if (path := os.readlink(entry)).split("/")[-4:-2] == [".slotfs", "slots"]:
                    os.environ["SLOTFS_SLOTS"] = path
                    return True
    return False
