"""The tools that read, write and delete one file. All but `file_edit` are Squadron's."""

import contextlib
import os
import stat
from typing import Annotated

from msgspec import Meta

from fsmount.client.files import SlotFiles
from fsmount.client.rpc import hand_in, warnings_in
from fsmount.client.slots import Slots
from fsmount.mcp.tool import FileTool, path_in_slot
from fsmount.notes.file_tools import LARGEST_READ, LARGEST_WRITE, How, refuse_unfit, replaced
from fsmount.protocol import EditFile
from policy.errors import SlotfsError, UsageError
from policy.kinds import SlotKind
from policy.names import CONTROL_FOLDER, RPC_FILE, WARNINGS_FILE, behind_socket
from policy.notes import encoding
from policy.text import count, decode, printable


class FileRead(FileTool):
    """Read a file, or its start."""

    tool_name = "file_read"

    path: str
    max_lines: int = 0
    max_bytes: int = 0

    def call(self, slots: Slots) -> str:
        path = _file(files := slots.files(self.slot), self.path)
        only_text = encoding.is_note(path) or slots.address(self.slot).kind is SlotKind.PACKET
        if only_text and encoding.is_binary(_unseen_start(files, path, encoding.BINARY_PROBE)):
            raise SlotfsError(
                f"{self.path} is binary, or text that is not UTF-8. If it is text: {encoding.REMEDY}."
            )
        return read_text(files, path, self.max_lines, self.max_bytes)


def read_text(files: SlotFiles, path: str, max_lines: int = 0, max_bytes: int = 0) -> str:
    with files.open(path, is_seen=True) as file:
        data = file.read(min(max_bytes or LARGEST_READ + 1, LARGEST_READ + 1))
        size = file.seek(0, os.SEEK_END)
    if max_lines:
        parts = data.split(b"\n", min(max_lines, len(data)))
        data = data[: len(data) - len(parts[-1])] if len(parts) > max_lines else data
    if len(data) > LARGEST_READ:
        raise SlotfsError("That is more than 10 MiB. Ask for less, with max_bytes or max_lines.")
    data = encoding.whole_characters(data, 0, size)
    if line := encoding.first_bad_line(data.replace(b"\0", b" ")):  # A NUL is passed on as it is.
        warning = f"the file is not UTF-8 text on line {line}, so this is no true copy. {encoding.REMEDY}."
        return f"{decode(data)}\n\nWarning: {warning}"
    return decode(data)


class FileCreate(FileTool):
    """Write a file; an existing one needs a flag. Adds no newline."""

    tool_name = "file_create"
    effect = "destroys"

    path: str
    content: str
    append: bool = False
    overwrite: bool = False

    def call(self, slots: Slots) -> str:
        data = self.content.encode(errors="replace")
        how: How = "append" if self.append else "overwrite" if self.overwrite else "create"
        warnings = _change(slots, self.slot, self.path, how, data)
        verb = "Appended" if self.append else "Wrote"
        return f"{verb} {count(len(data), 'byte')} to {printable(self.path)}.{warnings}"


class FileEdit(FileTool):
    """Replace a string that occurs once."""

    tool_name = "file_edit"
    ignores_unknown_parameters = False
    effect = "destroys"

    path: str
    old_string: Annotated[str, Meta(min_length=1)]
    new_string: str

    def call(self, slots: Slots) -> str:
        new, old = (text.encode(errors="replace") for text in (self.new_string, self.old_string))
        return f"Edited {printable(self.path)}.{_change(slots, self.slot, self.path, 'replace', new, old)}"


class FileDelete(FileTool):
    """Delete a file."""

    tool_name = "file_delete"
    effect = "destroys"

    path: str

    def call(self, slots: Slots) -> str:
        _change(slots, self.slot, self.path, "delete")
        return f"Deleted {printable(self.path)}."


def _change(slots: Slots, slot: str, given: str, how: How, text: bytes = b"", old: bytes = b"") -> str:
    """Change one file. Returns the slot's warnings afterwards, each on a new line."""
    path, top = _file(files := slots.files(slot), given, follow=how != "delete"), files.top
    if len(text) + len(old) > LARGEST_WRITE:
        raise UsageError("That is more than 24 MiB. Write it in parts, with `append`.")
    is_stored = path.partition("/")[0] not in (CONTROL_FOLDER, WARNINGS_FILE)
    has_history = slots.address(slot).traits.history and is_stored
    if behind_socket(top) or (has_history and os.access(f"{top}/{CONTROL_FOLDER}/{RPC_FILE}", os.W_OK)):
        hand_in(top, EditFile(path, how, text, old))
    else:  # A scratchpad, or the plain folder that a clean-up gets.
        _change_directly(files, path, given, how, text, old)
    return "".join(f"\nWarning: {warning}" for warning in warnings_in(top))


def _change_directly(files: SlotFiles, inner: str, given: str, how: How, text: bytes, old: bytes) -> None:
    path = f"{files.top}/{inner}"
    refuse_unfit(how, given, exists=os.path.lexists(path))
    if how == "delete":
        os.unlink(path)
        return
    if how in ("append", "replace"):
        start = _unseen_start(files, inner, LARGEST_READ + 1)
        encoding.refuse_mixing(given, start[: encoding.CHECKED_BYTES], len(start))
        text = text if how == "append" else replaced(given, start, old, text)
    _make_folders(os.path.dirname(path))
    with open(path, {"append": "ab", "create": "xb"}.get(how, "wb")) as file:
        file.write(text)


def _unseen_start(files: SlotFiles, path: str, size: int) -> bytes:
    with files.open(path, is_seen=False) as file:
        return file.read(size)


def _file(files: SlotFiles, given: str, *, follow: bool = True) -> str:
    mode = files.mode(path := path_in_slot(files, given), follow=follow)
    if stat.S_ISDIR(mode):
        raise UsageError(f"`{given}` is a folder. Name a file; file_list shows them.")
    if mode and follow and not stat.S_ISREG(mode):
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
