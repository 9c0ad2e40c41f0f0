"""Squadron's tools that list and search."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from typing import Any

from fsmount.client.files import Entry, SlotFiles
from fsmount.client.slots import Slots
from fsmount.mcp.tool import FileTool, path_in_slot
from policy.errors import UsageError
from policy.names import canonical, join
from policy.notes.encoding import BINARY_PROBE, is_binary, is_note
from policy.text import clip, count, printable
from policy.units import MIB, show_size

_LONGEST_TEXT = 200
_LONGEST_LINE = 16 * MIB


class FileList(FileTool):
    """List a folder, without dot-names."""

    tool_name = "file_list"

    path: str = ""
    recursive: bool = False
    limit: int = 100
    offset: int = 0

    def call(self, slots: Slots) -> str:
        files = slots.files(self.slot)
        entries = _walk(files, path_in_slot(files, self.path), self.recursive)
        rows = (_row(path, entry) for path, entry in entries)
        return _page(rows, self.offset, self.limit or 100, "The folder is empty.")


class FileSearch(FileTool):
    """Find files by base name (RE2)."""

    tool_name = "file_search"

    pattern: str
    path: str = ""
    limit: int = 50
    offset: int = 0

    def call(self, slots: Slots) -> str:
        regex, canonical_regex = _compiled(self.pattern), _compiled(canonical(self.pattern))
        start = path_in_slot(files := slots.files(self.slot), self.path)

        def matches(name: str) -> Any:
            return regex.search(os.fsencode(name)) or canonical_regex.search(os.fsencode(canonical(name)))

        rows = (
            _row(path, entry)
            for path, entry in _walk(files, start, recursive=True)
            if not stat.S_ISDIR(entry.mode) and matches(os.path.basename(path))
        )
        return _page(rows, self.offset, self.limit or 50, "No file's name matches.", start)


class FileGrep(FileTool):
    """Find lines (RE2) in a folder or file."""

    tool_name = "file_grep"

    pattern: str
    path: str = ""
    recursive: bool = False
    limit: int = 50
    offset: int = 0

    def call(self, slots: Slots) -> str:
        regex, start = _compiled(self.pattern), path_in_slot(files := slots.files(self.slot), self.path)
        if stat.S_ISREG(files.mode(start)):
            paths, start, left_out = [start], "", False
        else:
            entries = list(_walk(files, start, self.recursive))
            paths = [path for path, _ in entries]
            left_out = not self.recursive and any(stat.S_ISDIR(entry.mode) for _, entry in entries)
        binary: list[str] = []
        rows = (
            printable(f"{path}:{number}: {_shown(line)}")
            for path in paths
            for number, line in _lines(files, start, path, binary)
            if regex.search(line)
        )
        hint = " Subfolders were left out: set `recursive`, or use `recall`." if left_out else ""
        page = _page(rows, self.offset, self.limit or 50, f"No line matches.{hint}", start)
        if notes := list(filter(is_note, binary)):
            page += printable(f" Left out, not being UTF-8: {count(len(notes), 'note')}, such as {notes[0]}.")
        return page


def _shown(line: bytes) -> str:
    return clip(line.lstrip()[: 2 * _LONGEST_TEXT].decode(errors="replace"), _LONGEST_TEXT)


def _compiled(pattern: str) -> Any:
    """RE2 takes linear time, so no pattern can hang the server."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise UsageError(
            f"The pattern is not valid RE2: {cause}. RE2 has no lookaround and no backreferences."
        ) from None


def _walk(files: SlotFiles, start: str, recursive: bool) -> Iterator[tuple[str, Entry]]:
    """Depth first in name order, with paths from `start`."""

    def entries(folder: str) -> list[Entry]:
        shown = (entry for entry in files.entries(folder) if not os.path.basename(entry.path).startswith("."))
        return sorted(shown, key=lambda entry: os.fsencode(entry.path), reverse=True)

    pending = entries(start)
    while pending:
        entry = pending.pop()
        yield entry.path.removeprefix(join(start, "")), entry
        if recursive and stat.S_ISDIR(entry.mode):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                pending += entries(entry.path)


def _row(path: str, entry: Entry) -> str:
    is_folder = stat.S_ISDIR(entry.mode)
    return printable(f"[dir]  {path}/" if is_folder else f"[file] {path} ({show_size(entry.size)})")


def _lines(files: SlotFiles, start: str, path: str, binary: list[str]) -> Iterator[tuple[int, bytes]]:
    """A file's numbered lines. It has none if it cannot be read, or is binary: then it joins `binary`."""
    try:
        if not stat.S_ISREG(files.mode(join(start, path))):
            return
    except OSError:  # A link that loops, or that leaves the slot.
        return
    with (
        contextlib.suppress(FileNotFoundError, PermissionError),
        files.open(join(start, path), is_seen=False) as file,
    ):
        if is_binary(file.read(BINARY_PROBE)):
            binary.append(path)
            return
        file.seek(0)
        number = 1
        while line := file.readline(_LONGEST_LINE):
            yield number, (line if number > 1 else line.removeprefix(b"\xef\xbb\xbf")).rstrip(b"\r\n")
            number += line.endswith(b"\n")


def _page(rows: Iterable[str], offset: int, limit: int, if_none: str, folder: str = "") -> str:
    """One page of `rows`. It names the `folder` that their paths start at, if that is not the top."""
    shown, total = [], 0
    for total, row in enumerate(rows, 1):
        if offset < total <= offset + limit:
            shown.append(row)
    if not shown:
        return f"Offset {offset} is past the end: there are {total} in all." if total else if_none
    end = offset + len(shown)
    onward = f" For more, use offset {end}." if end < total else ""
    base = printable(f" Paths start at {folder}/.") if folder else ""
    return "\n".join([*shown, "", f"Showing {offset + 1}-{end} of {total}.{onward}{base}"])
