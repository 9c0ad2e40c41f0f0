"""A change of a slot as a value: what a path holds, and what it is to hold."""

import errno
import re
import stat
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeVar

from policy.addresses import SlotPath
from policy.errors import Refusal


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"

    @classmethod
    def of(cls, mode: int) -> "Kind":
        return cls.FOLDER if stat.S_ISDIR(mode) else cls.LINK if stat.S_ISLNK(mode) else cls.FILE


_TYPES = {Kind.FILE: stat.S_IFREG, Kind.FOLDER: stat.S_IFDIR, Kind.LINK: stat.S_IFLNK}


class LargeContent(NamedTuple):
    """The first `size` bytes of a content that history knows by a number."""

    number: int
    size: int


class State(NamedTuple):
    """What is at a path."""

    kind: Kind
    mode: int
    data: bytes | None = None
    """A file's content or a link's target. None for a folder, and for content that is not at hand."""
    large: LargeContent | None = None
    """In place of `data`, for a file that is too large to hold in memory."""

    @property
    def content(self) -> tuple[bytes | None, LargeContent | None]:
        return self.data, self.large

    @property
    def is_known(self) -> bool:
        return self.content != (None, None) or self.kind is Kind.FOLDER

    @property
    def st_mode(self) -> int:
        return _TYPES[self.kind] | self.mode

    @property
    def text(self) -> bytes | None:
        """The content, if this is a file."""
        return self.data if self.kind is Kind.FILE else None


class Edit(NamedTuple):
    """Make a path that holds `old` hold `new`. None stands for nothing at the path.

    What others have appended to `old` meanwhile is kept. An `old` without data matches any content. A `new`
    file without data is a copy of `source`, or else the old one with a new mode.
    """

    path: str
    old: State | None
    new: State | None
    source: SlotPath | None = None

    @property
    def sets_mode_only(self) -> bool:
        old, new = self.old, self.new
        return bool(old and new and old.kind is new.kind and not self.source and new.data in (None, old.data))

    @property
    def is_rewrite(self) -> bool:
        """Whether a file stays a file, and gets other content."""
        old, new = self.old, self.new
        return bool(old and new and old.kind is new.kind is Kind.FILE and not self.sets_mode_only)


class Append(NamedTuple):
    """Add to the end of a file, wherever that is by then. A missing file is made."""

    path: str
    data: bytes
    starts_line: bool = True
    """Whether to end the file's last line first."""


class Outdated(Refusal):
    """A path is not as its edit expects."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.ESTALE, path, "It has just been changed", "Try again")


def rebased(edit: Edit, now: State | None) -> Edit:
    """The edit from what the path holds `now`. Raises Outdated unless that is `old`, or only longer."""
    path, old, new, _ = edit
    if now and new and now.kind is new.kind is Kind.FOLDER:
        return edit._replace(old=now)
    if old and now and old.data is None:
        now = now._replace(data=None)
    if now == old:
        return edit
    if not (old and now and old.text is not None and now.text and now.text.startswith(old.text)):
        raise Outdated(path)
    new = new or old._replace(data=b"")
    if now.mode != old.mode or new.text is None:
        raise Outdated(path)
    return Edit(path, now, new._replace(data=with_what_was_added(new.text, old.text, now.text)))


def with_what_was_added(text: bytes, start: bytes, now: bytes) -> bytes:
    """`text`, and then what `now` has after its `start`. No two lines become one."""
    added = now[len(start) :]
    if ended(start) == start:
        return ended(text) + added if added else text
    rest = re.sub(rb"\A\r?\n", b"", added)
    return (text if rest == added else ended(text)) + rest


def ended(text: bytes) -> bytes:
    return text + b"\n" if text and not text.endswith(b"\n") else text


def by_depth_first(path: str) -> str:
    """A sort key that puts a folder's contents right after it."""
    return path.replace("/", "\0")


class _Step(Protocol):
    @property
    def new(self) -> State | None: ...


_S = TypeVar("_S", bound=_Step)


def in_working_order(steps: Iterable[_S], place_of: Callable[[_S], object]) -> list[_S]:
    """Removals from the bottom up, and then the rest from the top down."""
    ordered = sorted(steps, key=lambda step: by_depth_first(str(place_of(step))))
    return [step for step in ordered[::-1] if not step.new] + [step for step in ordered if step.new]
