"""The kernel's table of mounts. Reading it never touches the filesystems in it."""

import os
import zlib

FILESYSTEM_TYPE = "fuse.slotfs"


class Mount:
    """A plain class, since a command in a sandbox looks for the tree, and `typing` would double its time."""

    def __init__(self, line: bytes) -> None:
        fields = os.fsdecode(line.rstrip(b"\n")).split(" ")
        kind = fields.index("-", 6) + 1
        self.id, self.device, self.point = int(fields[0]), fields[2], _unescape(fields[4])
        self.root = _unescape(fields[3])
        """Which folder of its filesystem it shows: not `/` for a bind mount."""
        self.type, self.source, self.options = fields[kind : kind + 3]


def source_name(home: str) -> str:
    """Marks the mounts of one store, including those that a dead daemon left."""
    return f"slotfs-{zlib.crc32(os.fsencode(os.path.realpath(home))):08x}"


def read_mounts(pid: int | str = "self") -> list[Mount]:
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        return [Mount(line) for line in table]


def _unescape(field: str) -> str:
    first, *escaped = field.split("\\")
    return first + "".join(chr(int(part[:3], 8)) + part[3:] for part in escaped) if escaped else first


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
