"""What observers are told. A change in the present tense is about to happen, and they may refuse it."""

from collections.abc import Sequence

from msgspec import Struct

from backends.interface import PathHandle, Stat
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile
from policy.callers import Author, Caller


class Create(Struct):
    caller: Caller
    path: str
    mode: int


class Created(Struct):
    caller: Caller
    node: FileNode
    st: Stat
    handle: OpenFile | None


class Write(Struct):
    handle: OpenFile
    offset: int | None
    """None: at the true end."""
    size: int
    _st: Stat | None = None

    async def stat(self) -> Stat:
        """The file before the write. It costs a system call, once, so only those who need it ask."""
        self._st = self._st or await self.handle.file.stat()
        return self._st

    def only_appends(self, st: Stat) -> bool:
        return self.offset is None or self.offset >= st.st_size


class Truncate(Struct):
    handle: OpenFile
    st: Stat


class Modified(Struct):
    """After a write or a truncation; or, with no `writer`, after a change of metadata."""

    node: FileNode
    st: Stat
    writer: Author | None = None
    appended: bool = False


class SetMode(Struct):
    caller: Caller
    node: FileNode
    st: Stat


class ModeSet(Struct):
    caller: Caller
    node: FileNode
    st: Stat


class Remove(Struct):
    """Also for the file that a rename replaces."""

    caller: Caller
    node: FileNode
    st: Stat


class Removed(Struct):
    caller: Caller
    node: FileNode
    unlinked: PathHandle
    st: Stat
    replaced: bool


class Move(Struct):
    caller: Caller
    node: FileNode
    st: Stat
    old: str
    new: str
    below: Sequence[tuple[str, Stat]]
    """A folder's contents at their old paths, in a slot whose rules need them."""
    is_exchange: bool

    def each(self) -> list[tuple[str, str, Stat]]:
        """Old path, new path and attributes of all that moves."""
        entries = [(self.old, self.st), *self.below]
        return [(path, self.new + path[len(self.old) :], st) for path, st in entries]


class Moved(Struct):
    """One move, or the two of an exchange."""

    caller: Caller
    moves: Sequence[Move]
    replacing: bool


class Opened(Struct):
    """For reading, perhaps among other things."""

    handle: OpenFile
    st: Stat


class Resumed(Struct):
    """An earlier daemon has left this handle, after it had changed the file."""

    handle: OpenFile
    st: Stat


class Read(Struct):
    """The first read through a handle that `reports_read`."""

    handle: OpenFile


class Quoted(Struct):
    """The daemon has read a file on a caller's behalf."""

    reader: Caller
    path: str
    st: Stat
    in_context: bool


class Committed(Struct):
    """What a handle has written is whole: it is being closed, or the backend has taken it."""

    handle: OpenFile


class Closed(Struct):
    """Only for a writable handle, or one to a removed file. The file is still open."""

    handle: OpenFile


class AppendedToUnseen(Struct):
    """An append has landed on a change from outside that had not been seen."""

    handle: OpenFile
    under: Stat
    st: Stat
