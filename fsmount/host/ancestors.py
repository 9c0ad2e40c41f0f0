"""What the processes above this one know, for one whose environment has been emptied."""

import contextlib
import os
from collections.abc import Iterator

_GONE_OR_FOREIGN = (FileNotFoundError, ProcessLookupError, PermissionError)


def _ancestors() -> Iterator[tuple[int, bytes]]:
    """The id and the name of each, from the parent up."""
    pid = os.getppid()
    while pid > 1:
        with open(f"/proc/{pid}/stat", "rb") as status:
            name, _, rest = status.read().partition(b"(")[2].rpartition(b")")
        yield pid, name
        pid = int(rest.split()[1])


def ancestor_environments() -> Iterator[dict[str, str]]:
    """From the parent up, as far as they can be read."""
    with contextlib.suppress(*_GONE_OR_FOREIGN):
        for pid, _ in _ancestors():
            with open(f"/proc/{pid}/environ", "rb") as file:
                yield dict(entry.partition("=")[::2] for entry in os.fsdecode(file.read()).split("\0"))


def rejoin_run() -> bool:
    """Set $SLOTFS_SLOTS again in a run without a sandbox, whose `slotfs` holds that folder open."""
    with contextlib.suppress(*_GONE_OR_FOREIGN):
        for pid in (pid for pid, name in _ancestors() if name == b"slotfs"):
            for entry in list(os.scandir(f"/proc/{pid}/fd")):
                if (path := os.readlink(entry)).split("/")[-4:-2] == [".slotfs", "slots"]:
                    os.environ["SLOTFS_SLOTS"] = path
                    return True
    return False
