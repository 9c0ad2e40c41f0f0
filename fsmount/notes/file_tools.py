"""What the MCP tools that change a file make of it."""

from typing import Literal

from policy.errors import SlotfsError
from policy.notes.encoding import refuse_mixing
from policy.units import MIB

How = Literal["create", "overwrite", "append", "replace", "delete"]
LARGEST_READ = 10 * MIB
LARGEST_WRITE = 24 * MIB


def refuse_unfit(how: How, path: str, *, exists: bool) -> None:
    if exists and how == "create":
        raise SlotfsError(f"{path} exists. Set `append` or `overwrite`, or choose another name.")
    if not exists and how == "append":
        raise SlotfsError(f"There is no {path} to append to. Create it without `append`.")
    if not exists and how in ("replace", "delete"):
        raise SlotfsError(f"{path}: No such file or directory.")


def replaced(path: str, data: bytes | None, old: bytes, new: bytes) -> bytes:
    """`data` with `new` in place of the one `old`. Line ends follow the file's."""
    if data is None or len(data) > LARGEST_READ:
        raise SlotfsError("That file is more than 10 MiB, or cannot be read. Edit it with a shell.")
    refuse_mixing(path, data, len(data))
    if b"\r\n" in data and b"\r" not in old + new:
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    if (start := data.find(old)) < 0:
        raise SlotfsError(f"`old_string` is not in {path}. Read the file, and copy it exactly.")
    if data.find(old, start + 1) >= 0:
        raise SlotfsError(f"`old_string` is in {path} more than once. Add some of what is around it.")
    return data.replace(old, new)
