"""The MCP tools for notes. The six file tools but for `file_edit` are Squadron's."""

import json
import stat
from typing import Annotated

from msgspec import Meta

from fsmount.daemon.call import Call
from fsmount.mcp.tool import Tool
from fsmount.notes.browsing import FileGrep, FileList, FileSearch
from fsmount.notes.edit_file import LARGEST_READ, How
from fsmount.notes.operations import change_facts
from fsmount.notes.slot_files import FileTool, SlotFiles
from policy.errors import SlotfsError, UsageError
from policy.kinds import SlotKind
from policy.notes import encoding
from policy.text import count, decode, printable
from policy.units import MIB

_LARGEST_WRITE = 24 * MIB


class FileRead(FileTool):
    """Read a file, or its start."""

    tool_name = "file_read"

    path: str
    max_lines: int = 0
    max_bytes: int = 0

    async def run(self, call: Call) -> str:
        path = await _file(files := await self.files(call), self.path)
        only_text = encoding.is_note(path) or files.slot.spec.kind is SlotKind.PACKET
        if only_text and encoding.is_binary((await files.read(path, 0, encoding.BINARY_PROBE))[1]):
            raise SlotfsError(
                f"{self.path} is binary, or text that is not UTF-8. If it is text: {encoding.REMEDY}."
            )
        return await read_text(files, path, self.max_lines, self.max_bytes)


async def read_text(files: SlotFiles, path: str, max_lines: int = 0, max_bytes: int = 0) -> str:
    size, data = await files.read(path, 0, min(max_bytes or LARGEST_READ + 1, LARGEST_READ + 1), is_seen=True)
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

    async def run(self, call: Call) -> str:
        data = self.content.encode(errors="replace")
        how: How = "append" if self.append else "overwrite" if self.overwrite else "create"
        warnings = await _change(await self.files(call), self.path, how, data)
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

    async def run(self, call: Call) -> str:
        new, old = (text.encode(errors="replace") for text in (self.new_string, self.old_string))
        warnings = await _change(await self.files(call), self.path, "replace", new, old)
        return f"Edited {printable(self.path)}.{warnings}"


class FileDelete(FileTool):
    """Delete a file."""

    tool_name = "file_delete"
    effect = "destroys"

    path: str

    async def run(self, call: Call) -> str:
        await _change(await self.files(call), self.path, "delete")
        return f"Deleted {printable(self.path)}."


async def _change(files: SlotFiles, given: str, how: How, text: bytes = b"", old: bytes = b"") -> str:
    """Change one file. Returns the slot's warnings afterwards, each on a new line."""
    path = await _file(files, given, follow=how != "delete")
    if len(text) + len(old) > _LARGEST_WRITE:
        raise UsageError("That is more than 24 MiB. Write it in parts, with `append`.")
    await files.change(path, how, text, old)
    return "".join(f"\nWarning: {warning}" for warning in await files.slot.warnings())


async def _file(files: SlotFiles, given: str, *, follow: bool = True) -> str:
    mode = await files.mode(path := await files.path_of(given), follow=follow)
    if stat.S_ISDIR(mode):
        raise UsageError(f"`{given}` is a folder. Name a file; file_list shows them.")
    if mode and follow and not stat.S_ISREG(mode):
        raise UsageError(f"`{given}` is a pipe or a socket. Name a regular file.")
    return path


class Remember(Tool):
    """Keep one short fact for later runs. `replaces`: words of an old bullet to take out."""

    tool_name = "remember"
    effect, needs = "destroys", "history"

    text: str
    slot: str = ""
    replaces: str = ""

    async def run(self, call: Call) -> str:
        text = self.text.encode(errors="replace")
        done = await change_facts(call, self.slot, None, text, self.replaces or None)
        return json.dumps(done.to_json("remembered"))


class Forget(Tool):
    """Take out the one bullet with these words."""

    tool_name = "forget"
    effect, needs = "destroys", "history"

    words: str
    slot: str = ""

    async def run(self, call: Call) -> str:
        return json.dumps((await change_facts(call, self.slot, None, None, self.words)).to_json("forgotten"))


TOOLS = [FileList, FileRead, FileCreate, FileEdit, FileDelete, FileSearch, FileGrep, Remember, Forget]
