"""What observers are told. A change in the present tense is about to happen, and they may refuse it."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from backends.interface import Stat
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile
from policy.callers import Author, Caller, Run
from policy.edits import LargeContent
from policy.versions import Action


class Create(Struct):
    caller: Caller
    path: str
    mode: int


class Created(Struct):
    """A new file, which is open. Anything else that is new is `Changed`."""

    handle: OpenFile
    st: Stat


class Write(Struct):
    handle: OpenFile
    offset: int | None
    """None: at the true end."""
    size: int
    st: Stat | None
    """Only a slot with history gets it, since it costs a system call."""

    @property
    def only_appends(self) -> bool:
        return self.offset is None or self.offset >= self.handle.node.size


class Truncate(Struct):
    handle: OpenFile
    st: Stat


class Modified(Struct):
    """After a write or a truncation; or, with no `writer`, after a change of metadata."""

    node: FileNode
    st: Stat
    writer: Author | None = None
    appended: bool = False
    before: Stat | None = None
    """For a change of metadata."""


class SetMode(Struct):
    caller: Caller
    path: str
    st: Stat


class Remove(Struct):
    """A path is to be removed, or replaced by a rename or an edit."""

    caller: Caller
    path: str
    node: FileNode | None
    st: Stat
    is_rewrite: bool = False
    """Whether the file itself may live on, with other content."""


class Removed(Remove):
    """`st` is from before the removal."""

    replaced: bool = False


class Changed(Struct):
    """A path has been made or changed in one step, with no handle."""

    caller: Caller
    path: str
    action: Action
    st: Stat
    data: bytes | None = None
    """A file's content, if it is at hand. Somebody may have appended to the file already."""
    large: LargeContent | None = None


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


class Applied(Struct):
    """All of a list of edits have been made. What observers know of them has to outlive a crash now."""


class Opened(Struct):
    """A file has been opened for reading, or for reading and writing."""

    handle: OpenFile
    st: Stat


class Resumed(Struct):
    """An earlier daemon has left this handle, after it had changed the file."""

    handle: OpenFile
    st: Stat


class Recovered(Struct):
    """An earlier daemon died in the middle of this author's edit of a path, which is now finished."""

    author: Author
    path: str


class Read(Struct):
    """The first read through a handle that `reports_read`."""

    handle: OpenFile


class Quoted(Struct):
    """The daemon has read a file on a caller's behalf."""

    reader: Caller
    path: str
    st: Stat
    is_first_read: bool
    """If so, it does not count as reading the file again."""


class Recalled(Struct):
    """A passage of this file is in the reply to a recall."""

    reader: Caller
    path: str


class Committed(Struct):
    """What a handle has written is whole: it is being closed, or the backend has taken it."""

    handle: OpenFile


class AppendedToUnseen(Struct):
    """An append has landed on a change from outside that had not been seen."""

    handle: OpenFile
    under: Stat
    st: Stat


class Sweep(Struct):
    is_over: Callable[[Run], bool]
    """Whether a run has been over for so long that what it read no longer matters."""
