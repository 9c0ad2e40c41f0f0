"""Squadron's tools that read, write and delete one file."""

import codecs
import contextlib
import os
import stat
from typing import Annotated

from pydantic import Field

from fsmount.client.rpc import warnings_in
from fsmount.client.slots import Slots
from fsmount.mcp.tool import SlotName, Tool, path_in_slot
from policy.errors import SlotfsError, UsageError
from policy.text import count, printable
from policy.units import MIB

_LARGEST_READ = 10 * MIB

FilePath = Annotated[str, Field(description="A file's path, relative to the slot.")]


class FileRead(Tool):
    """Read a file in a slot, or its start. More than 10 MiB is refused."""

    tool_name = "file_read"
    slot: SlotName
    path: FilePath
    max_lines: Annotated[int, Field(ge=0, description="Stop after this many lines. 0: no cap.")] = 0
    max_bytes: Annotated[int, Field(ge=0, description="Stop after this many bytes. 0: no cap.")] = 0

    def call(self, slots: Slots) -> str:
        return read_text(_file(slots, self.slot, self.path), self.max_lines, self.max_bytes)


def read_text(path: str, max_lines: int = 0, max_bytes: int = 0) -> str:
    with open(path, "rb") as file:
        data = file.read(min(max_bytes or _LARGEST_READ + 1, _LARGEST_READ + 1))
    if max_lines:
        parts = data.split(b"\n", min(max_lines, len(data)))
        data = data[: len(data) - len(parts[-1])] if len(parts) > max_lines else data
    if len(data) > _LARGEST_READ:
        raise SlotfsError("That is more than 10 MiB. Ask for less, with max_bytes or max_lines.")
    # Not final after a cut, so that half a character is dropped instead of replaced.
    return codecs.getincrementaldecoder("utf-8-sig")("replace").decode(data, final=len(data) != max_bytes)


class FileCreate(Tool):
    """Write a file in a slot, making its folders. An existing file needs `append` or `overwrite`."""

    tool_name = "file_create"
    effect = "destroys"
    slot: SlotName
    path: FilePath
    content: Annotated[str, Field(description="The text to write. No newline is added.")]
    append: Annotated[bool, Field(description="Add to the end of an existing file. Wins over overwrite.")] = (
        False
    )
    overwrite: Annotated[bool, Field(description="Replace the file if it exists.")] = False

    def call(self, slots: Slots) -> str:
        path, data = _file(slots, self.slot, self.path), self.content.encode(errors="replace")
        if self.append:
            flags = os.O_APPEND
        else:
            flags = os.O_CREAT | (os.O_TRUNC if self.overwrite else os.O_EXCL)
            if not os.path.lexists(os.path.dirname(path)):
                _make_folders(os.path.dirname(path))
        try:
            with open(os.open(path, os.O_WRONLY | flags, 0o666), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except FileExistsError:
            raise SlotfsError(
                f"{self.path} exists. Set `append` or `overwrite`, or choose another name."
            ) from None
        except FileNotFoundError:
            raise SlotfsError(f"There is no {self.path} to append to. Create it without `append`.") from None
        done = (
            f"{'Appended' if self.append else 'Wrote'} {count(len(data), 'byte')} to {printable(self.path)}."
        )
        return "\n".join([done, *(f"Warning: {warning}" for warning in warnings_in(slots.folder(self.slot)))])


class FileDelete(Tool):
    """Delete one file from a slot. Folders are not deleted."""

    tool_name = "file_delete"
    effect = "destroys"
    slot: SlotName
    path: FilePath

    def call(self, slots: Slots) -> str:
        os.unlink(_file(slots, self.slot, self.path, follow=False))
        return f"Deleted {printable(self.path)}."


def _file(slots: Slots, slot: str, given: str, *, follow: bool = True) -> str:
    path = f"{slots.folder(slot)}/{path_in_slot(given)}"
    try:
        mode = os.stat(path, follow_symlinks=follow).st_mode
    except FileNotFoundError:
        return path
    if stat.S_ISDIR(mode):
        raise UsageError(f"`{given}` is a folder. Name a file; file_list shows them.")
    if follow and not stat.S_ISREG(mode):
        raise UsageError(f"`{given}` is a pipe or a socket. Name a regular file.")
    return path


def _make_folders(path: str) -> None:
    """`os.makedirs` without its recursion, which a deep path overflows. Links on the way are followed."""
    missing = []
    while not os.path.lexists(path):
        missing.append(path)
        path = os.path.dirname(path)
    for folder in reversed(missing):
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
