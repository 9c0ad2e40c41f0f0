"""The tools that read, write and delete one file. All but `file_edit` are Squadron's."""

import codecs
import contextlib
import os
import stat
from typing import Annotated

from pydantic import Field

from fsmount.client.rpc import warnings_in
from fsmount.client.slots import Slots
from fsmount.mcp.tool import SlotName, Tool, path_in_slot
from fsmount.protocol import O_SEARCHING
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
        return _with_warnings(done, slots.folder(self.slot))


def _with_warnings(done: str, folder: str) -> str:
    return "\n".join([done, *(f"Warning: {warning}" for warning in warnings_in(folder))])


class FileEdit(Tool):
    """Replace one exact string in a file. It has to occur exactly once."""

    tool_name = "file_edit"
    effect = "destroys"
    slot: SlotName
    path: FilePath
    old_string: Annotated[str, Field(min_length=1, description="With enough around it to be unique.")]
    new_string: Annotated[str, Field(description="What to put in its place. It may be empty.")]

    def call(self, slots: Slots) -> str:
        path = _file(slots, self.slot, self.path)
        # Opened for writing first, so that the guard against lost updates covers all that follows.
        with open(path, "r+b") as file:
            # The agent does not see this read, so it must not count as having read the file again.
            with open(path, "rb", opener=lambda name, flags: os.open(name, flags | O_SEARCHING)) as reading:
                data = reading.read(_LARGEST_READ + 1)
            start, old, new = self._place_in(data)
            file.seek(start)
            file.write(new + data[start + len(old) :])
            file.truncate()
            os.fsync(file.fileno())
        return _with_warnings(f"Edited {printable(self.path)}.", slots.folder(self.slot))

    def _place_in(self, data: bytes) -> tuple[int, bytes, bytes]:
        if len(data) > _LARGEST_READ:
            raise SlotfsError("That file is more than 10 MiB. Edit it with a shell.")
        old, new = (text.encode(errors="replace") for text in (self.old_string, self.new_string))
        if b"\r\n" in data and b"\r" not in old + new:
            old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
        start = data.find(old)
        if start < 0:
            raise SlotfsError(f"`old_string` is not in {self.path}. Read the file, and copy it exactly.")
        if data.find(old, start + 1) >= 0:
            raise SlotfsError(
                f"`old_string` is in {self.path} more than once. Add some of what is around it."
            )
        return start, old, new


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
