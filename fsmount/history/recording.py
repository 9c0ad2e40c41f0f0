"""Writing history, so that the many steps of an editor's save come out as one version."""

import secrets
from typing import NamedTuple

from msgspec import Struct

from backends.ciphers import Cipher
from fsmount.history import queries
from fsmount.history.database import Database
from policy.addresses import Address
from policy.callers import NOBODY, Author
from policy.edits import Kind
from policy.versions import (
    APPEND_RUN_SECONDS,
    SAVE_SECONDS,
    Action,
    Gap,
    Version,
    companions_of,
    is_draft_of,
    is_same_step,
    was_placeholder,
)

_LARGE_CONTENT = 256 * 1024
_INSERT = f"INSERT INTO versions ({queries.COLUMNS}, large) VALUES (?, ?{', ?' * queries.COLUMNS.count(',')})"


class Capture(NamedTuple):
    """What is at a path."""

    kind: Kind
    mode: int
    size: int = 0
    sha256: bytes | None = None
    """None for a folder, and for a large file."""
    data: bytes = b""
    base: bytes | None = None
    """If set, the digest of a stored content, and `data` is only what follows it."""
    stamp: int | None = None
    """Of a large file."""
    grown_from: int | None = None
    """The stamp that it had, if it has only been appended to since."""
    copy_of: int | None = None
    """The large content that it has been restored from."""


class Recorder(NamedTuple):
    """Records the changes of one author, at one time, in one slot."""

    slot: Address
    author: Author
    now: float
    origin: str | None = None
    """For a change from a remote memory's log: the person and the machine."""

    def state(self, db: Database, path: str, action: Action, state: Capture) -> int:
        """Record `state`, unless it is what history has already. Returns its version's id."""
        content = store_content(db, db.ciphers[self.slot], state)
        gap = Gap.TOO_LARGE if content is None and state.kind is not Kind.FOLDER else None
        new = Version(
            0,
            self.slot,
            path,
            self.now,
            self.author,
            action,
            state.kind,
            state.mode,
            state.size,
            content,
            gap,
        )
        head = None if action in (Action.CREATE, Action.STRAY) else queries.head(db, self.slot, path)
        if state.stamp is not None:
            new = new._replace(large=_large_number(db, head, action, state), stamp=state.stamp)
        if action is Action.CREATE:
            return self.arrival(db, new, replacing=False)
        if head is not None:
            if _state_of(head) == _state_of(new):
                return head.id
            if head.action is action is Action.APPEND and self._continues(head, APPEND_RUN_SECONDS):
                _delete(db, head)
        return self._insert(db, new)

    def step(self, db: Database, path: str, action: Action, state: Capture) -> None:
        """Like `state`, for one commit to a remote memory. Those that make a file are joined."""
        head = queries.head(db, self.slot, path)
        is_new = head and head.action is Action.CREATE and self._continues(head)
        if (
            head
            and is_new
            and head.kind is Kind.FILE is state.kind
            and (not head.size or action is Action.CHMOD)
        ):
            _delete(db, head)
            action = Action.CREATE
        self.state(db, path, action, state)

    def removal(self, db: Database, path: str) -> None:
        head = queries.head(db, self.slot, path)
        if head is not None and was_placeholder(head) and head.author.role == self.author.role:
            newest = queries.search(db, head.place, limit=1)
            if newest == [head]:  # The placeholder stayed empty, so it leaves no version.
                _delete(db, head)
                return
        self._insert(db, Version(0, self.slot, path, self.now, self.author, Action.DELETE, None))

    def absence(self, db: Database, path: str) -> None:
        """Record that nothing is at `path`, unless history knows that."""
        if (head := queries.head(db, self.slot, path)) is not None and head.kind is not None:
            self._insert(db, Version(0, self.slot, path, self.now, self.author, Action.DELETE, None))

    def unchanged(self, db: Database, path: str) -> None:
        """Record that the author, an undo, has found nothing to take back at `path`."""
        if head := queries.head(db, self.slot, path):
            self._insert(
                db, head._replace(time=self.now, author=self.author, action=Action.OBSERVED, other=None)
            )

    def restamp(self, db: Database, path: str, old: int, new: int) -> None:
        """A large file has been given another time, and is the same."""
        if (head := queries.head(db, self.slot, path)) and head.stamp == old:
            db.execute("UPDATE versions SET stamp = ? WHERE id = ?", (new, head.id))

    def departure(self, db: Database, old: str, new: str, *, replacing: bool) -> Version | None:
        """The first half of a move. Returns the version for `arrival`, if history knows `old`."""
        head = queries.head(db, self.slot, old)
        if head is None or head.kind is None:
            return None
        moved = head._replace(path=new, time=self.now, author=self.author)
        if (
            head.action is Action.CREATE
            and self._continues(head)
            and is_draft_of(old, new, replacing=replacing)
        ):
            _delete(db, head)
            return moved
        self._insert(db, Version(0, self.slot, old, self.now, self.author, Action.MOVE_OUT, None, other=new))
        return moved._replace(action=Action.MOVE_IN, other=old)

    def arrival(self, db: Database, new: Version, *, replacing: bool) -> int:
        head = None if replacing else queries.head(db, self.slot, new.path)
        if head is not None and head.kind is not None:
            self._insert(db, Version(0, self.slot, new.path, self.now, NOBODY, Action.OBSERVED, None))
        elif head is not None and head.other in companions_of(new.path) and self._continues(head):
            _delete(db, head)  # The editor had moved the old file aside to write this one.
            replacing = True
        return self._insert(
            db, new._replace(action=Action.WRITE) if replacing and new.action is Action.CREATE else new
        )

    def _continues(self, earlier: Version, seconds: float = SAVE_SECONDS) -> bool:
        return earlier.origin == self.origin and is_same_step(earlier, self.author, self.now, seconds)

    def _insert(self, db: Database, new: Version) -> int:
        return insert(db, new._replace(origin=self.origin))


class NewState(Struct):
    """A state that has yet to be recorded."""

    recorder: Recorder
    path: str
    action: Action
    state: Capture

    def __call__(self, db: Database) -> int:
        return self.recorder.state(db, self.path, self.action, self.state)

    def joined_to(self, earlier: object) -> "NewState | None":
        """Both as one, if this append continues that one: they would end as one version anyway."""
        if not isinstance(earlier, NewState) or earlier.recorder.author != self.recorder.author:
            return None
        old, new = earlier.state, self.state
        if not (earlier.action is self.action is Action.APPEND and new.base and new.base == old.sha256):
            return None
        whole = new._replace(data=old.data + new.data, base=old.base)
        return NewState(self.recorder, self.path, self.action, whole)


def _state_of(version: Version) -> tuple[object, ...]:
    return (
        version.kind,
        version.mode,
        version.size,
        version.content,
        version.gap,
        version.large,
        version.stamp,
    )


def _large_number(db: Database, head: Version | None, action: Action, state: Capture) -> int:
    """A content that is not saved yet is one file's alone, and only such a one can grow."""
    if state.copy_of and queries.is_saved(db, state.copy_of):
        return state.copy_of
    if head and head.large:
        is_same = head.stamp == state.stamp and action in (Action.OBSERVED, Action.CHMOD)
        if is_same or (head.stamp == state.grown_from and not queries.is_saved(db, head.large)):
            return head.large
    return 1 + secrets.randbits(62)


def store_content(db: Database, cipher: Cipher, state: Capture) -> int | None:
    """Returns the id of its content, which is stored unless it is there already."""
    if state.sha256 is None:
        return None
    digest = cipher.blind_digest(state.sha256)
    known = queries.content_id(db, digest)
    if known is not None:
        return known
    base = state.base and queries.content_id(db, cipher.blind_digest(state.base))
    if state.base and base is None:
        raise LookupError("the base of this append is no longer in history")
    data = cipher.encrypt(state.data)
    insert = "INSERT INTO contents (sha256, base, data) VALUES (?, ?, {})"
    if len(data) < _LARGE_CONTENT:
        return db.execute(insert.format("?"), (digest, base, data)).lastrowid
    # A parameter is copied while every other thread waits; a blob is written while they run.
    row = db.execute(insert.format("zeroblob(?)"), (digest, base, len(data))).lastrowid or 0
    with db.blobopen("contents", "data", row) as blob:
        blob.write(data)
    return row


def insert(db: Database, new: Version, number: int | None = None) -> int:
    inserted = db.execute(
        _INSERT,
        (
            number,
            *queries.stored_place(db, new.slot, new.path),
            new.time,
            *new.author,
            new.action.value,
            new.kind and new.kind.value,
            new.mode,
            new.size,
            new.content,
            new.gap and new.gap.value,
            new.other and db.ciphers[new.slot].encrypt_path(new.other),
            new.origin,
            new.stamp,
            new.large,
        ),
    )
    return inserted.lastrowid or 0


def _delete(db: Database, version: Version) -> None:
    db.execute("DELETE FROM versions WHERE id = ?", (version.id,))
