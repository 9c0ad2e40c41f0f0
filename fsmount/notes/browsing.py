"""Squadron's tools that list and search."""

import contextlib
import os
import stat
from functools import partial
from typing import Any

import trio

from backends.interface import Stat
from backends.locks import Pace
from fsmount.daemon.call import Call
from fsmount.notes.slot_files import FileTool, SlotFiles
from policy.errors import UsageError
from policy.names import canonical, join
from policy.notes.encoding import BINARY_PROBE, is_binary, is_note
from policy.text import clip, count, printable, without_bom
from policy.units import MIB, show_size

_LONGEST_TEXT = 200
_LONGEST_LINE, _WORTH_A_THREAD = 16 * MIB, 4096


class FileList(FileTool):
    """List a folder, without dot-names."""

    tool_name = "file_list"

    path: str = ""
    recursive: bool = False
    limit: int = 100
    offset: int = 0

    async def run(self, call: Call) -> str:
        files, page = await self.files(call), _Page(self.offset, self.limit or 100)
        for path, st in await _walk(files, await files.path_of(self.path), self.recursive):
            page.add(_row(path, st))
        return page.render("The folder is empty.")


class FileSearch(FileTool):
    """Find files by base name (RE2)."""

    tool_name = "file_search"

    pattern: str
    path: str = ""
    limit: int = 50
    offset: int = 0

    async def run(self, call: Call) -> str:
        regex, canonical_regex = _compiled(self.pattern), _compiled(canonical(self.pattern))
        files, page = await self.files(call), _Page(self.offset, self.limit or 50)
        entries = await _walk(files, start := await files.path_of(self.path), recursive=True)

        def search() -> None:
            for path, st in (entry for entry in entries if not stat.S_ISDIR(entry[1].st_mode)):
                name = os.path.basename(path)
                if regex.search(os.fsencode(name)) or canonical_regex.search(os.fsencode(canonical(name))):
                    page.add(_row(path, st))

        await trio.to_thread.run_sync(search)
        return page.render("No file's name matches.", start)


class FileGrep(FileTool):
    """Find lines (RE2) in a folder or file."""

    tool_name = "file_grep"

    pattern: str
    path: str = ""
    recursive: bool = False
    limit: int = 50
    offset: int = 0

    async def run(self, call: Call) -> str:
        regex, files, pace = _compiled(self.pattern), await self.files(call), Pace()
        start, page = await files.path_of(self.path), _Page(self.offset, self.limit or 50)
        if stat.S_ISREG(await files.mode(start)):
            paths, start, left_out = [start], "", False
        else:
            entries = await _walk(files, start, self.recursive)
            paths = [path for path, st in entries if not stat.S_ISDIR(st.st_mode)]
            left_out = not self.recursive and len(paths) < len(entries)
        binary = [path for path in paths if not await _grep(files, start, path, regex, page, pace)]
        hint = " Subfolders were left out: set `recursive`, or use `recall`." if left_out else ""
        text = page.render(f"No line matches.{hint}", start)
        if notes := list(filter(is_note, binary)):
            text += printable(f" Left out, not being UTF-8: {count(len(notes), 'note')}, such as {notes[0]}.")
        return text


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


async def _walk(files: SlotFiles, start: str, recursive: bool) -> list[tuple[str, Stat]]:
    """Depth first in name order, with paths from `start`."""

    async def entries(folder: str) -> list[tuple[str, Stat]]:
        listed = await files.entries(join(start, folder) if folder else start)
        shown = ((join(folder, name), st) for name, st in listed if not name.startswith("."))
        return sorted(shown, key=lambda entry: os.fsencode(entry[0]), reverse=True)

    found, pending = [], await entries("")
    while pending:
        found.append(entry := pending.pop())
        if recursive and stat.S_ISDIR(entry[1].st_mode):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                pending += await entries(entry[0])
    return found


def _row(path: str, st: Stat) -> str:
    is_folder = stat.S_ISDIR(st.st_mode)
    return printable(f"[dir]  {path}/" if is_folder else f"[file] {path} ({show_size(st.st_size)})")


async def _grep(files: SlotFiles, start: str, path: str, regex: Any, page: "_Page", pace: Pace) -> bool:
    """Add a file's matching lines to the page. False if it is binary. One that cannot be read has none."""

    def search(text: bytes, first: int) -> None:
        for number, line in enumerate(text.removesuffix(b"\n").split(b"\n") if text else (), first):
            if regex.search(line := line.rstrip(b"\r")):
                page.add(printable(f"{path}:{number}: {_shown(line)}"))

    offset, number, size = 0, 1, 1
    with contextlib.suppress(OSError):  # It may also be a link that loops, or that leaves the slot.
        while offset < size:
            size, data = await files.read(join(start, path), offset, _LONGEST_LINE)
            if not offset and is_binary(data[:BINARY_PROBE]):
                return False
            data = data if len(data) < _LONGEST_LINE else data[: data.rfind(b"\n") + 1] or data
            work = partial(search, data if offset else without_bom(data), number)
            if len(data) < _WORTH_A_THREAD:
                work()
                await pace()
            else:
                await trio.to_thread.run_sync(work)
            offset, number = offset + (len(data) or size), number + data.count(b"\n")
    return True


class _Page:
    """One page of a listing's rows. It counts the others."""

    def __init__(self, offset: int, limit: int) -> None:
        self._offset, self._limit, self._total, self._shown = offset, limit, 0, list[str]()

    def add(self, row: str) -> None:
        self._total += 1
        if self._offset < self._total <= self._offset + self._limit:
            self._shown.append(row)

    def render(self, if_none: str, folder: str = "") -> str:
        """It names the `folder` that the rows' paths start at, if that is not the top."""
        offset, total, end = self._offset, self._total, self._offset + len(self._shown)
        if not self._shown:
            return f"Offset {offset} is past the end: there are {total} in all." if total else if_none
        onward = f" For more, use offset {end}." if end < total else ""
        base = printable(f" Paths start at {folder}/.") if folder else ""
        return "\n".join([*self._shown, "", f"Showing {offset + 1}-{end} of {total}.{onward}{base}"])
