"""Reading a transcript file in little memory. A run may have put anything at its path."""

import json
import os
import re
import stat
import zlib
from collections.abc import Iterator
from typing import IO, Any

import msgspec
from msgspec import Struct

from fsmount.programs.entries import Facts
from policy.text import decode
from policy.units import KIB, MIB

LARGEST_RECORD = 8 * MIB
_CHUNK = 2 * MIB
_BASE64 = re.compile(rb"(?<![\w+/])([\w+/]{16})[\w+/]{4096,}")
_VERSION = re.compile(rb'"(?:cli_version|copilotVersion|version)": ?"([\w.+-]{1,40})"')


class Position(Struct):
    """Where reading stopped."""

    offset: int = 0
    check: int = 0
    """A checksum of the bytes before the offset, to notice a file that was written anew."""
    too_large: int = 0
    """How many records were passed over for their size."""


class Transcript:
    """A file of JSON lines, or Gemini CLI's older single object."""

    def __init__(self, program: str, path: str, st: os.stat_result, folder: str = "") -> None:
        """`folder` is the project's, for a program whose records do not name it."""
        self.program, self.path, self.folder = program, path, folder
        self.size, self.modified, self.changed = st.st_size, st.st_mtime, st.st_ctime
        self.stamp = f"{st.st_size} {st.st_ctime_ns} {folder!a}"

    def changed_now(self) -> float:
        return os.lstat(self.path).st_ctime

    def first_facts(self) -> Facts:
        facts = Facts()
        facts.learn(folder=self.folder)
        if self.program == "claude":  # An older fork's records keep their first conversation's id.
            facts.learn(id=os.path.basename(self.path).removesuffix(".jsonl"))
        return facts

    def is_continued_at(self, position: Position) -> bool:
        with open_regular(self.path) as file:
            return position.check == _check(file, position.offset)

    def records(self, position: Position) -> Iterator[Any]:
        """Moves `position` once it has reached the end. A record that is no JSON is None."""
        with open_regular(self.path) as file:
            if self.path.endswith(".json"):
                yield from _chat(file)
                return
            file.seek(offset := position.offset)
            # No further than the size that was judged, and not into a line that is still being written.
            while offset < self.size and (line := file.readline(_CHUNK)):
                if line.endswith(b"\n"):
                    offset += len(line)
                    yield from [decoded(line)] if not line.isspace() else ()
                    continue
                line = _squeezed(file, line)
                position.too_large += len(line) > LARGEST_RECORD
                if (record := decoded(line)) is None and not line.endswith(b"\n"):
                    break
                offset = file.tell()
                yield record
            position.offset, position.check = offset, _check(file, offset)

    def version(self) -> str:
        """The program's version, searched for in a transcript that its reader does not understand."""
        with open_regular(self.path) as file:
            found = _VERSION.search(file.read(256 * KIB))
        return found[1].decode() if found else ""

    def chunks(self) -> Iterator[bytes]:
        """All its bytes."""
        with open_regular(self.path) as file:
            yield from iter(lambda: file.read(_CHUNK), b"")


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


def _squeezed(file: IO[bytes], chunk: bytes) -> bytes:
    """The line that starts with `chunk`, without its pictures. If it is too long even so, its two ends."""
    if len(chunk) < _CHUNK:
        return chunk
    line = bytearray(without_pictures(chunk))
    while not chunk.endswith(b"\n") and (chunk := file.readline(_CHUNK)):
        line += without_pictures(chunk) if len(line) <= LARGEST_RECORD else chunk[-1:]
    return bytes(line)


def _check(file: IO[bytes], offset: int) -> int:
    return zlib.crc32(os.pread(file.fileno(), min(offset, KIB), max(0, offset - KIB)))


def _chat(file: IO[bytes]) -> Iterator[Any]:
    """Gemini CLI's single object: its header, then each message. A large one is split by indentation."""
    if chat := decoded(file.read(min(os.fstat(file.fileno()).st_size, LARGEST_RECORD))):
        yield chat
        if isinstance(chat, dict) and isinstance(chat.get("messages"), list):
            yield from chat["messages"]
        return
    file.seek(0)
    record = bytearray()
    while line := _squeezed(file, file.readline(_CHUNK)):
        record += line if len(record) <= LARGEST_RECORD else b""
        if line.startswith((b'  "messages": [', b"    }")):
            yield decoded(bytes(record).rstrip(b",\r\n") + (b"]}" if line.startswith(b'  "') else b""))
            record.clear()
    if len(record) > KIB:
        yield None
