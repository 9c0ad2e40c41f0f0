"""What a version is, and which changes count as one."""

import posixpath
import re
from enum import StrEnum
from typing import NamedTuple

from policy.addresses import Address, SlotPath
from policy.callers import NOBODY, Author
from policy.edits import Kind
from policy.errors import UsageError
from policy.names import STAGING_PREFIX
from policy.text import clip
from policy.units import show_time


class Action(StrEnum):
    OBSERVED = "found"
    """No change through the mount: this is how the path was met in the store, or by an undo."""
    CREATE = "create"
    WRITE = "write"
    APPEND = "append"
    CHMOD = "chmod"
    DELETE = "delete"
    MOVE_OUT = "move-out"
    MOVE_IN = "move-in"
    STRAY = "stray"
    """Written to a file that had lost its name. It can be restored, but was never at the path."""


class Gap(StrEnum):
    """Why a version has no `content`."""

    TOO_LARGE = "too large"
    REDACTED = "redacted"
    DAMAGED = "damaged"


class Version(NamedTuple):
    """A path's state after a change."""

    id: int
    slot: Address
    path: str
    time: float
    author: Author
    action: Action
    kind: Kind | None
    """None: nothing is at the path."""
    mode: int = 0
    size: int = 0
    content: int | None = None
    """Equal for equal contents."""
    gap: Gap | None = None
    other: str | None = None
    """The other end of a move."""
    origin: str | None = None
    """In a remote memory: the person and the machine, as `user@host`."""
    large: int | None = None
    """Of a file that is too large for a `content`: the number of its bytes, unless those are lost."""
    stamp: int | None = None
    """By which such a file is known to be unchanged."""

    @property
    def missing(self) -> Gap | None:
        """Why it cannot be brought back."""
        return None if self.large else self.gap

    @property
    def state(self) -> tuple[object, ...]:
        """Equal if the same is at the path."""
        return self.kind, self.mode, self.size, self.content, self.gap, self.large, self.stamp

    @property
    def place(self) -> SlotPath:
        return SlotPath(self.slot, self.path)


class Diff(NamedTuple):
    path: str
    old_version: int | None
    new_version: int | None
    """None: the file as it is now."""
    diff: str


# How long after a step an author's next one still belongs to the same save, or the same run of appends.
SAVE_SECONDS = 10.0
APPEND_RUN_SECONDS = 600.0

# Backup, swap and probe files of vim, Emacs, GTK and sed, and the staging names in histories of 0.1 and 0.2.
_TRANSIENT = re.compile(
    rf"(^|/)(\.[^/]+\.sw[a-px]|[^/]+~|\.?#[^/]+|4913|\.goutputstream-[^/]+|{re.escape(STAGING_PREFIX)}.*)\Z",
    re.S,
)
# Agent programs make these as mount points for their own sandboxes, and remove them after each command.
PLACEHOLDERS = (".agents", ".aws", ".codex", ".git")
_GITS_DRAFT = re.compile(r"(^|/)\.git/(.*\.lock|(.*/)?objects/(.*/)?(tmp_|\.tmp-)[^/]*)\Z", re.S)
_TEMPORARY = re.compile(r"\A\.|\Atmp|[._-](te?mp|new|part)\b", re.I)


def is_kept(path: str) -> bool:
    """Whether changes through slotfs make versions. A lock of git's that came back would stop git."""
    return bool(path) and STAGING_PREFIX not in path and not (".git/" in path and _GITS_DRAFT.search(path))


def is_versioned(path: str) -> bool:
    """Whether it is watched, so that changes from outside make versions too. Git's own files are not."""
    return bool(path) and not (".git" in path and ".git" in path.split("/")) and STAGING_PREFIX not in path


def repository_of(path: str) -> str | None:
    """The `.git` folder that `path` is below."""
    above, found, _ = f"/{path}".partition("/.git/")
    return f"{above}/.git"[1:] if found else None


def is_listed(path: str, asked: str = "") -> bool:
    """Whether a summary of what is at or below `asked` shows it."""
    is_gits = repository_of(path) and not repository_of(f"{asked}/")
    return path == asked or not (is_gits or is_transient(path))


def is_transient(path: str) -> bool:
    """Whether it looks like an editor's side file. That may tidy a listing, and must decide nothing else."""
    return _TRANSIENT.search(path) is not None


def was_placeholder(created: Version) -> bool:
    """For the last version of a path that is being removed."""
    is_empty = created.action is Action.CREATE and created.size == 0
    return is_empty and created.author.role == "agent" and created.path in PLACEHOLDERS


def is_draft_of(old: str, new: str, *, replacing: bool) -> bool:
    """Whether a fresh file that moves from `old` to `new` was written only to be put there."""
    name = posixpath.basename(old)
    if new in companions_of(old):
        return False
    is_temporary = name != posixpath.basename(new) and _TEMPORARY.search(name) is not None
    return replacing or is_temporary


def companions_of(path: str) -> list[str]:
    """Where an editor keeps swap and backup copies of `path`."""
    folder, name = posixpath.split(path)
    swaps = [f".{name.removeprefix('.')}.sw{letter}" for letter in "ponmlk"]
    return [posixpath.join(folder, other) for other in (f"{name}~", f"#{name}#", *swaps)]


def is_same_step(earlier: Version, author: Author, now: float, seconds: float) -> bool:
    return earlier.author == author and 0 <= now - earlier.time <= seconds


def is_one_save(earlier: Version, later: Version) -> bool:
    """Whether both may be steps of one save, which can empty or remove a file before it writes it anew."""
    return is_same_step(earlier, later.author, later.time, SAVE_SECONDS)


def version_name(version: Version) -> str:
    """Sorts by time, and keeps the extension so that it opens in the right program."""
    extension = posixpath.splitext(version.path)[1]
    who = version.author.run or ("found" if version.author == NOBODY else version.author.role)
    when = show_time(version.time).replace(":", ".")
    return f"{when}_v{version.id}_{clip(who, 100)}{extension if len(extension) <= 16 else ''}"


def version_in_name(name: str) -> int | None:
    match = re.match(r"[0-9T.-]{19}Z_v([0-9]{1,18})_", name)
    return int(match[1]) if match else None


def version_number(given: str | None) -> int | None:
    """From the number that `log` shows, or a version's file name under `history/`."""
    if not given:
        return None
    digits = given.removeprefix("v")
    number = (
        int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 19 else version_in_name(given)
    )
    if number is None:
        raise UsageError(f"`{given}` is no version. Give a number that `slotfs log` shows.")
    return number
