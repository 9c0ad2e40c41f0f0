"""The tools that read, write and delete one file. All but `file_edit` are Squadron's."""

import contextlib
import os
import stat
from typing import Annotated

from pydantic import Field

from fsmount.client.rpc import warnings_in
from fsmount.client.slots import Slots
from fsmount.mcp.paths import path_in_slot
from fsmount.mcp.tool import Amount, SlotName, SquadronTool, Tool
from fsmount.protocol import O_SEARCHING
from policy.errors import SlotfsError, UsageError
from policy.notes import encoding
from policy.text import count, decode, printable
from policy.units import MIB

_LARGEST_READ = 10 * MIB

FilePath = Annotated[str, Field(description="A file's path, relative to the slot.")]


class FileRead(SquadronTool):
    """Read a file in a slot, or its start. More than 10 MiB is refused."""

    tool_name = "file_read"
    slot: SlotName
    path: FilePath
    max_lines: Annotated[Amount, Field(description="Stop after this many lines. 0: no cap.")] = 0
    max_bytes: Annotated[Amount, Field(description="Stop after this many bytes. 0: no cap.")] = 0

    def call(self, slots: Slots) -> str:
        path = _file(slots, self.slot, self.path)
        only_text = encoding.is_note(path) or slots.address(self.slot).is_packet
        if only_text and encoding.is_binary(_unseen_start(path, encoding.BINARY_PROBE)):
            raise SlotfsError(
                f"{self.path} is binary, or text that is not UTF-8. If it is text: {encoding.REMEDY}."
            )
        return read_text(path, self.max_lines, self.max_bytes)


def read_text(path: str, max_lines: int = 0, max_bytes: int = 0) -> str:
    with open(path, "rb") as file:
        data = file.read(min(max_bytes or _LARGEST_READ + 1, _LARGEST_READ + 1))
        size = os.fstat(file.fileno()).st_size
    if max_lines:
        parts = data.split(b"\n", min(max_lines, len(data)))
        data = data[: len(data) - len(parts[-1])] if len(parts) > max_lines else data
    if len(data) > _LARGEST_READ:
        raise SlotfsError("That is more than 10 MiB. Ask for less, with max_bytes or max_lines.")
    data = encoding.whole_characters(data, 0, size)
    if line := encoding.first_bad_line(data.replace(b"\0", b" ")):  # A NUL is passed on as it is.
        warning = f"the file is not UTF-8 text on line {line}, so this is no true copy. {encoding.REMEDY}."
        return f"{decode(data)}\n\nWarning: {warning}"
    return decode(data)


class FileCreate(SquadronTool):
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
            _refuse_other_encoding(path, self.path)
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


def _refuse_other_encoding(path: str, given: str) -> None:
    with contextlib.suppress(FileNotFoundError, PermissionError):  # The write will say so.
        start = _unseen_start(path, encoding.CHECKED_BYTES + 1)
        encoding.refuse_mixing(given, start[: encoding.CHECKED_BYTES], len(start))


def _unseen_start(path: str, size: int) -> bytes:
    """The agent does not see this read, so it must not count as having read the file again."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | O_SEARCHING)) as file:
        return file.read(size)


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
            data = _unseen_start(path, _LARGEST_READ + 1)
            start, old, new = self._place_in(data)
            file.seek(start)
            file.write(new + data[start + len(old) :])
            file.truncate()
            os.fsync(file.fileno())
        return _with_warnings(f"Edited {printable(self.path)}.", slots.folder(self.slot))

    def _place_in(self, data: bytes) -> tuple[int, bytes, bytes]:
        if len(data) > _LARGEST_READ:
            raise SlotfsError("That file is more than 10 MiB. Edit it with a shell.")
        encoding.refuse_mixing(self.path, data, len(data))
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


class FileDelete(SquadronTool):
    """Delete one file from a slot. Folders are not deleted."""

    tool_name = "file_delete"
    effect = "destroys"
    slot: SlotName
    path: FilePath

    def call(self, slots: Slots) -> str:
        os.unlink(_file(slots, self.slot, self.path, follow=False))
        return f"Deleted {printable(self.path)}."


def _file(slots: Slots, slot: str, given: str, *, follow: bool = True) -> str:
    top = slots.folder(slot)
    path = f"{top}/{path_in_slot(top, given)}"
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
