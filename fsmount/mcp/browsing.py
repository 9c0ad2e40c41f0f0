"""Squadron's tools that list and search."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import re2
from pydantic import Field

from fsmount.client.slots import Slots
from fsmount.mcp.tool import SlotName, Tool, path_in_slot
from fsmount.protocol import O_SEARCHING
from policy.errors import UsageError
from policy.names import join
from policy.text import clip, printable
from policy.units import MIB, show_size

_LONGEST_TEXT = 200
_LONGEST_LINE = 16 * MIB
_BINARY_PROBE = 8192

Folder = Annotated[str, Field(description="A folder in the slot. By default its top.")]
Recursive = Annotated[bool, Field(description="Also look in subfolders.")]
Limit = Annotated[int, Field(ge=0, description="The most rows to return.")]
Offset = Annotated[int, Field(ge=0, description="How many rows to skip.")]


class FileList(Tool):
    """List the files and folders in a slot, in name order. Names that start with a dot are left out."""

    tool_name = "file_list"
    slot: SlotName
    path: Folder = ""
    recursive: Recursive = False
    limit: Limit = 100
    offset: Offset = 0

    def call(self, slots: Slots) -> str:
        top = join(slots.folder(self.slot), path_in_slot(self.path))
        rows = (_row(path, entry) for path, entry in _walk(top, "", self.recursive))
        return _page(rows, self.offset, self.limit or 100, "The folder is empty.")


class FileSearch(Tool):
    """Find files by name, in a folder of a slot and all below it."""

    tool_name = "file_search"
    slot: SlotName
    pattern: Annotated[str, Field(description="An RE2 regular expression, sought in each file's base name.")]
    path: Folder = ""
    limit: Limit = 50
    offset: Offset = 0

    def call(self, slots: Slots) -> str:
        regex = _compiled(self.pattern)
        rows = (
            _row(path, entry)
            for path, entry in _walk(slots.folder(self.slot), path_in_slot(self.path), recursive=True)
            if not entry.is_dir(follow_symlinks=False) and regex.search(os.fsencode(entry.name))
        )
        return _page(rows, self.offset, self.limit or 50, "No file's name matches.")


class FileGrep(Tool):
    """Find lines in the text files of a slot. Each row is `path:line: text`."""

    tool_name = "file_grep"
    slot: SlotName
    pattern: Annotated[str, Field(description="An RE2 regular expression, sought in each line.")]
    path: Annotated[str, Field(description="A folder or a file in the slot. By default its top.")] = ""
    recursive: Recursive = False
    limit: Limit = 50
    offset: Offset = 0

    def call(self, slots: Slots) -> str:
        regex, top, start = _compiled(self.pattern), slots.folder(self.slot), path_in_slot(self.path)
        paths = (
            [start]
            if os.path.isfile(join(top, start))
            else (path for path, _ in _walk(top, start, self.recursive))
        )
        rows = (
            printable(
                f"{path}:{number}: {clip(line[: 2 * _LONGEST_TEXT].decode(errors='replace'), _LONGEST_TEXT)}"
            )
            for path in paths
            for number, line in _lines(f"{top}/{path}")
            if regex.search(line)
        )
        entries = _walk(top, start, recursive=False) if os.path.isdir(join(top, start)) else ()
        left_out = not self.recursive and any(entry.is_dir(follow_symlinks=False) for _, entry in entries)
        hint = " Subfolders were left out: set `recursive`, or use `recall`." if left_out else ""
        return _page(rows, self.offset, self.limit or 50, f"No line matches.{hint}")


def _compiled(pattern: str) -> Any:
    """RE2 takes linear time, so no pattern can hang the server."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise UsageError(
            f"The pattern is not valid RE2: {cause}. RE2 has no lookaround and no backreferences."
        ) from None


def _walk(top: str, folder: str, recursive: bool) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Depth first in name order, with paths from `top`."""

    def entries(path: str) -> list[tuple[str, os.DirEntry[str]]]:
        shown = (entry for entry in os.scandir(f"{top}/{path}") if not entry.name.startswith("."))
        return [
            (join(path, entry.name), entry) for entry in sorted(shown, key=lambda e: os.fsencode(e.name))
        ][::-1]

    pending = entries(folder)
    while pending:
        path, entry = pending.pop()
        yield path, entry
        if recursive and entry.is_dir(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                pending += entries(path)


def _row(path: str, entry: os.DirEntry[str]) -> str:
    if entry.is_dir(follow_symlinks=False):
        return printable(f"[dir]  {path}/")
    try:
        size = entry.stat(follow_symlinks=False).st_size
    except FileNotFoundError:
        size = 0
    return printable(f"[file] {path} ({show_size(size)})")


def _lines(path: str) -> Iterator[tuple[int, bytes]]:
    """None of a file that is not text, or cannot be read."""
    if not os.path.isfile(path):
        return
    with (
        contextlib.suppress(FileNotFoundError, PermissionError),
        open(path, "rb", opener=lambda name, flags: os.open(name, flags | O_SEARCHING)) as file,
    ):
        if b"\0" in file.peek(_BINARY_PROBE):
            return
        number = 1
        while line := file.readline(_LONGEST_LINE):
            yield number, (line if number > 1 else line.removeprefix(b"\xef\xbb\xbf")).rstrip(b"\r\n")
            number += line.endswith(b"\n")


def _page(rows: Iterable[str], offset: int, limit: int, if_none: str) -> str:
    shown, total = [], 0
    for total, row in enumerate(rows, 1):
        if offset < total <= offset + limit:
            shown.append(row)
    if not shown:
        return f"Offset {offset} is past the end: there are {total} in all." if total else if_none
    end = offset + len(shown)
    onward = f" For more, use offset {end}." if end < total else ""
    return "\n".join([*shown, "", f"Showing {offset + 1}-{end} of {total}.{onward}"])
