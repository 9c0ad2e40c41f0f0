"""Finding transcripts, and reading one in little memory. A run may have put anything at its path."""

import contextlib
import json
import os
import re
import sqlite3
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import msgspec
from msgspec import Struct

from fsmount.programs.entries import Facts, Reader
from policy.text import decode
from policy.units import KIB, MIB

LARGEST_RECORD = 8 * MIB
CHUNK = 2 * MIB
_BASE64 = re.compile(rb"(?<![\w+/])([\w+/]{16})[\w+/]{4096,}")


class Place(NamedTuple):
    """A path that a variable can move."""

    variable: str
    default: str
    below: str = ""

    def path(self, environment: Mapping[str, str] = os.environ) -> str:
        top = environment.get(self.variable) or self.default
        if top.partition("/")[0] == "~":
            top = (environment.get("HOME") or os.path.expanduser("~")) + top[1:]
        return os.path.abspath(os.path.join(top, self.below))

    def made(self) -> str:
        """Make it as a private folder if it is missing, and return its path."""
        os.makedirs(path := self.path(), 0o700, exist_ok=True)
        return path


class Position(Struct):
    """Where reading stopped."""

    offset: int = 0
    check: int = 0
    """A checksum of the bytes before the offset, to notice a file that was written anew."""
    too_large: int = 0
    """How many records were passed over for their size."""


class Transcript:
    """A file of JSON lines."""

    def __init__(
        self, program: str, path: str, st: os.stat_result, *, folder: str = "", conversation: str = ""
    ) -> None:
        """The project's `folder` and the id of the `conversation` are for records that do not tell them."""
        self.program, self.path, self.folder, self._conversation = program, path, folder, conversation
        self.size, self.modified, self.changed = st.st_size, st.st_mtime, st.st_ctime
        self.stamp = f"{st.st_size} {st.st_ctime_ns} {folder!a}"

    def changed_now(self) -> float:
        return os.lstat(self.path).st_ctime

    def first_facts(self) -> Facts:
        facts = Facts()
        facts.learn(folder=self.folder, id=self._conversation)
        return facts

    def is_continued_at(self, position: Position) -> bool:
        with open_regular(self.path) as file:
            return position.check == _check(file, position.offset)

    def records(self, position: Position) -> Iterator[Any]:
        """Moves `position` once it has reached the end. A record that is no JSON is None."""
        with open_regular(self.path) as file:
            file.seek(offset := position.offset)
            # No further than the size that was judged, and not into a line that is still being written.
            while offset < self.size and (line := file.readline(CHUNK)):
                if line.endswith(b"\n"):
                    offset += len(line)
                    yield from [decoded(line)] if not line.isspace() else ()
                    continue
                line = whole_line(file, line)
                position.too_large += len(line) > LARGEST_RECORD
                if (record := decoded(line)) is None and not line.endswith(b"\n"):
                    break
                offset = file.tell()
                yield record
            position.offset, position.check = offset, _check(file, offset)

    def version(self, key: str) -> str:
        """The program's version, searched for in a transcript that its reader does not understand."""
        with open_regular(self.path) as file:
            found = re.search(rb'"%b": ?"([\w.+-]{1,40})"' % key.encode(), file.read(256 * KIB))
        return found[1].decode() if found else ""

    def chunks(self) -> Iterator[bytes]:
        """All its bytes."""
        with open_regular(self.path) as file:
            yield from iter(lambda: file.read(CHUNK), b"")


class Search(contextlib.ExitStack):
    """One look for transcripts. They can be read until it is closed."""

    def __init__(
        self, environment: Mapping[str, str], folders: Sequence[str] = (), *, with_subagents: bool = False
    ) -> None:
        """`folders` are those of known projects: some programs keep only a digest of theirs."""
        super().__init__()
        self._environment, self.folders, self.with_subagents = environment, folders, with_subagents
        self.problems: dict[str, str] = {}
        """By path."""

    def place(self, place: Place) -> str:
        """A program's own folder. Links inside it stay in a path, which so lies where a run could write."""
        return os.path.realpath(place.path(self._environment))

    def files(self, folder: str, depth: int, pattern: str) -> Iterator[tuple[str, os.stat_result]]:
        """The regular files at most `depth` folders down, by no symlink, whose names match."""
        matches = re.compile(pattern).fullmatch
        with self.noting(folder), os.scandir(folder) as entries:
            for entry in entries:
                if matches(entry.name) and entry.is_file(follow_symlinks=False):
                    yield entry.path, entry.stat(follow_symlinks=False)
                elif depth and entry.is_dir(follow_symlinks=False):
                    yield from self.files(entry.path, depth - 1, pattern)

    @contextlib.contextmanager
    def noting(self, path: str) -> Iterator[None]:
        """What cannot be read costs only itself."""
        try:
            yield
        except FileNotFoundError:
            pass
        except (OSError, sqlite3.Error, LookupError, TypeError, ValueError) as error:
            self.problems[path] = f"it cannot be read. {getattr(error, 'strerror', None) or error}."


class Transcripts(NamedTuple):
    """How to find and read a program's."""

    find: Callable[[Search], Iterator[Transcript]]
    read: Reader
    version_key: str = "version"
    """The name under which its records have the program's version."""
    share_a_file: bool = False
    """Whether one file holds all its conversations."""


def open_regular(path: str) -> IO[bytes]:
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(0, "It is not a regular file", path)
    return open(fd, "rb", buffering=128 * KIB)


def decoded(data: bytes) -> Any:
    if len(data) > LARGEST_RECORD:
        return None
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        pass
    try:  # JavaScript writes half a surrogate pair where it has cut a string, which msgspec refuses.
        return json.loads(decode(data))
    except (ValueError, RecursionError):
        return None


def without_pictures(data: bytes) -> bytes:
    return _BASE64.sub(rb"\1", data)


def whole_line(file: IO[bytes], chunk: bytes) -> bytes:
    """The line that starts with `chunk`, without its pictures. If it is too long even so, its two ends."""
    if len(chunk) < CHUNK:
        return chunk
    line = bytearray(without_pictures(chunk))
    while not chunk.endswith(b"\n") and (chunk := file.readline(CHUNK)):
        line += without_pictures(chunk) if len(line) <= LARGEST_RECORD else chunk[-1:]
    return bytes(line)


def _check(file: IO[bytes], offset: int) -> int:
    return zlib.crc32(os.pread(file.fileno(), min(offset, KIB), max(0, offset - KIB)))
