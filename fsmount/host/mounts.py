"""The kernel's table of mounts. Reading it never touches the filesystems in it."""

import os
import re
import zlib
from typing import NamedTuple

FILESYSTEM_TYPE = "fuse.slotfs"


class Mount(NamedTuple):
    id: int
    device: str
    root: str
    """Which folder of its filesystem it shows: not `/` for a bind mount."""
    point: str
    type: str
    source: str
    options: str


def source_name(home: str) -> str:
    """Marks the mounts of one store, including those that a dead daemon left."""
    return f"slotfs-{zlib.crc32(os.fsencode(os.path.realpath(home))):08x}"


def read_mounts(pid: int | str = "self") -> list[Mount]:
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        return [_parse(line) for line in table]


def _parse(line: bytes) -> Mount:
    fields = os.fsdecode(line.rstrip(b"\n")).split(" ")
    kind = fields.index("-", 6) + 1
    return Mount(
        int(fields[0]), fields[2], _unescape(fields[3]), _unescape(fields[4]), *fields[kind : kind + 3]
    )


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field) if "\\" in field else field


def trees_of(home: str) -> list[Mount]:
    """Where this store's whole tree is mounted, alive or dead."""
    source = source_name(home)
    return [mount for mount in read_mounts() if mount.source == source and mount.root == "/"]


def other_store_at(point: str, home: str) -> str | None:
    """A message for the user, if the tree at `point` belongs to another store than `home`."""
    real, source = os.path.realpath(point), source_name(home)
    if any(m.point == real and m.type == FILESYSTEM_TYPE and m.source != source for m in read_mounts()):
        return f"Another store is mounted at {real}. To mean that one, give its --home or set SLOTFS_HOME."
    return None
