"""Finding transcripts, and reading one in little memory. A run may have put anything at its path."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from glob import escape, glob
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from backends.anchor import Anchor, open_file
from backends.unreadable import suppress_unreadable
from fsmount.programs.entries import Facts, Reader, digest, entries_in
from policy.names import STATE_FOLDER
from policy.text import decode
from policy.units import KIB, MIB

LARGEST_RECORD = 8 * MIB
CHUNK = 2 * MIB
HANDED_OUT = "handed-out.json"
"""In a project's home: the paths, in the user's own folders, to which its transcripts have been copied."""
FOREIGN = "It names another project's folder"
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

    mission: str | None = None
    """Set if that mission's sandboxed runs may have written it. It is then theirs, whatever it says."""
    original = ""
    """The path of the transcript, of another program, as a copy of which it began."""
    version_key = "version"
    """The name under which its records have the program's version."""
    _title = ""

    def __init__(
        self, program: str, path: str, st: os.stat_result, *, folder: str = "", conversation: str = ""
    ) -> None:
        """The project's `folder` and the id of the `conversation` are for records that do not tell them."""
        self.program, self.path, self.folder, self._conversation = program, path, folder, conversation
        self.size, self.modified = st.st_size, st.st_mtime
        self.stamp = f"{st.st_size} {st.st_ctime_ns} {folder!a}"
        self.edition = f"{st.st_size} {int(st.st_mtime)}"
        """As the stamp, but a copy has the same."""

    def named(self, title: str) -> "Transcript":
        """For a program that keeps titles outside its transcripts."""
        self._title = title
        self.stamp += f" {digest(title)[:4]}" if title else ""  # Short, so that it gives no secret away.
        return self

    def first_facts(self) -> Facts:
        facts = Facts(is_copying=bool(self.original))
        facts.learn(folder=self.folder, id=self._conversation, title=self._title)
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

    def version(self) -> str:
        """The program's version, searched for in a transcript that its reader does not understand."""
        pattern = rb'"%b": ?"([\w.+-]{1,40})"' % self.version_key.encode()
        found = re.search(pattern, read_regular(self.path, 256 * KIB))
        return found[1].decode() if found else ""

    def chunks(self) -> Iterator[bytes]:
        """All its bytes."""
        with open_regular(self.path) as file:
            yield from iter(lambda: file.read(CHUNK), b"")

    def twin(self, folder: str, search: "Search") -> str:
        """Where a copy belongs in the places of another search, given its working `folder`.

        Empty for nowhere. Then it can be resumed only on the side of the sandbox on which it began.
        """
        return ""

    def copy_to(self, path: str, may_leave: Callable[[str], bool] | None) -> None:
        """If a run has written it, `may_leave` judges each folder that it names. Raises ValueError."""
        copy_file(self.path, path)

    def delete_as_copy_of(self, original: str) -> bool:
        """Delete it if the user has deleted its `original`, which was not found. Returns whether it did."""
        with real_folder(os.path.dirname(self.path)) as folder:
            os.unlink(os.path.basename(self.path), dir_fd=folder)
        return True


class Search(contextlib.ExitStack):
    """One look for transcripts. They can be read until it is closed."""

    def __init__(
        self,
        environment: Mapping[str, str],
        folders: Sequence[str] = (),
        *,
        with_subagents: bool = False,
        store: str | None = None,
    ) -> None:
        """`folders` are those of known projects: some programs keep only a digest of theirs.

        With the `store`, `find_transcripts` also looks in the projects' homes.
        """
        super().__init__()
        self._environment, self.folders, self.with_subagents = environment, folders, with_subagents
        self.store = store
        self.mission: str | None = None
        """Set if it looks in that mission's home."""
        self.problems: dict[str, str] = {}
        """By path."""

    @classmethod
    def of_home(cls, store: str, mission: str) -> "Search":
        search = cls({"HOME": home_of(store, mission)})
        search.mission = mission
        return search

    def homes(self) -> Iterator["Search"]:
        """The same look in each project's home. These are closed with this one."""
        for path in sorted(glob(f"{escape(home_of(self.store, ''))}/*")) if self.store else ():
            home = Search.of_home(self.store or "", os.path.basename(path))
            home.folders, home.with_subagents = self.folders, self.with_subagents
            home.problems = self.problems
            yield self.enter_context(home)

    def place(self, place: Place) -> str:
        """Its real path. In a project's home no link is followed: it could lead to another project's."""
        path = place.path(self._environment)
        return path if self.mission else os.path.realpath(path)

    def files(self, folder: str, depth: int, pattern: str) -> Iterator[tuple[str, os.stat_result]]:
        """The regular files at most `depth` folders down, by no symlink, whose names match."""
        if (real := os.path.realpath(folder)) == folder or not self.mission:
            yield from self._files(real, depth, re.compile(pattern))

    def _files(
        self, folder: str, depth: int, pattern: re.Pattern[str]
    ) -> Iterator[tuple[str, os.stat_result]]:
        with self.noting(folder), os.scandir(folder) as entries:
            for entry in entries:
                if pattern.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    yield entry.path, entry.stat(follow_symlinks=False)
                elif depth and entry.is_dir(follow_symlinks=False):
                    yield from self._files(entry.path, depth - 1, pattern)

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

    def opening(self, transcript: Transcript) -> Facts:
        """What is known once its first entry has been read."""
        facts = transcript.first_facts()
        next(entries_in(transcript.records(Position()), self.read, facts), None)
        return facts


def is_path(folder: str) -> bool:
    """Whether what a transcript gives as its folder can be looked up."""
    return folder.startswith("/") and "\0" not in folder


def dashed(folder: str) -> str:
    """As JavaScript makes a name of a path: with a dash for each UTF-16 unit that is no letter or digit."""
    return re.sub("[^a-zA-Z0-9]", lambda found: "--" if found[0] > "\uffff" else "-", folder)


def home_of(store: str, mission: str) -> str:
    """Where the mission's sandboxed runs have the programs' folders. See homes.py."""
    return os.path.join(os.path.realpath(store), STATE_FOLDER, "homes", mission)


def handed_out(store: str) -> dict[str, str]:
    """The mission of each transcript in the user's own folders that has come from a sandbox, by path."""
    files = Path(home_of(store, "")).glob(f"*/{HANDED_OUT}")
    return {path: file.parent.name for file in files for path in json.loads(file.read_bytes())}


def open_regular(path: str) -> IO[bytes]:
    """`path` has to be real, also if a run puts a link on the way just now."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(fd).st_mode) or os.readlink(f"/proc/self/fd/{fd}") != path:
        os.close(fd)
        raise OSError(0, "It is not a regular file", path)
    return open(fd, "rb", buffering=128 * KIB)


def read_regular(path: str, size: int) -> bytes:
    """At most its first `size` bytes."""
    with open_regular(path) as file:
        return file.read(min(os.fstat(file.fileno()).st_size, size))


def start_of(path: str, size: int = MIB) -> bytes:
    """Of a regular file. Empty for anything else."""
    with suppress_unreadable():
        return read_regular(path, size)
    return b""


def connect(database: str, mode: str) -> sqlite3.Connection:
    """As `open_regular`, it follows no link."""
    if os.path.realpath(database) == database:
        db = sqlite3.connect(f"file:{quote(os.fsencode(database))}?{mode}", uri=True)
        db.text_factory = os.fsdecode
        if db.execute("pragma database_list").fetchone()[2] == database:
            db.text_factory = lambda data: data.decode(errors="replace")
            return db
        db.close()
    raise OSError(0, "It is not a regular file", database)


@contextlib.contextmanager
def real_folder(path: str) -> Iterator[int]:
    """A descriptor of the folder, which is made if it is missing. No link is followed."""
    with contextlib.closing(Anchor("/")) as root, root.folder(path[1:], create=True) as folder:
        yield folder


@contextlib.contextmanager
def replacing(path: str, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """Yields a file that then takes the place of `path`, whole. If `durable`, it waits for the disk."""
    draft = f".slotfs-draft-{os.urandom(4).hex()}"  # Another thread may be writing in that folder.
    with real_folder(os.path.dirname(path)) as folder:
        try:
            with open(open_file(folder, draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600), "w+b") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file)
            os.rename(draft, os.path.basename(path), src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def copy_file(source: str, path: str, check: Callable[[IO[bytes]], None] | None = None) -> None:
    """With its time, by which programs sort conversations. `check` sees the copy first, and may raise."""
    with open_regular(source) as original, replacing(path) as copy:
        st = os.fstat(original.fileno())
        shutil.copyfileobj(original, copy, CHUNK)
        copy.seek(0)
        if check:
            check(copy)
        os.utime(copy.fileno(), ns=(st.st_atime_ns, st.st_mtime_ns))


def copy_files(source: str, folder: str, depth: int, pattern: str) -> None:
    """Those in the folder `source` whose names match, unless `folder` has them as they are."""
    for file, st in Search({}).files(source, depth, pattern) if os.path.realpath(source) == source else ():
        path = folder + file[len(source) :]
        if not os.path.lexists(path) or os.lstat(path).st_mtime < st.st_mtime:
            copy_file(file, path)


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
