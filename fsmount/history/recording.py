"""Writing this machine's history."""

import hashlib
import secrets
from typing import NamedTuple

from msgspec import Struct

from backends.ciphers import Cipher
from fsmount.history import queries
from fsmount.history.database import Database
from policy.edits import Kind
from policy.recording import Recording
from policy.versions import PLACEHOLDERS, Action, Gap, Version

_LARGE_CONTENT = 256 * 1024
_COLUMNS = f"{queries.COLUMNS}, large, shared"
_INSERT = f"REPLACE INTO versions ({_COLUMNS}) VALUES (?{', ?' * _COLUMNS.count(',')})"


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

    @classmethod
    def of(cls, kind: Kind, mode: int, data: bytes) -> "Capture":
        return cls(kind, mode, len(data), hashlib.sha256(data).digest(), data)


class Recorder(Recording[Database]):
    def head(self, db: Database, path: str) -> Version | None:
        return queries.head(db, self.slot, path)

    def add(self, db: Database, new: Version) -> int:
        return insert(db, new)

    def drop(self, db: Database, head: Version) -> None:
        db.execute("DELETE FROM versions WHERE id = ?", (head.id,))

    def state(self, db: Database, path: str, action: Action, state: Capture) -> int:
        """Record `state`, unless it is what history has already. Returns its version's id."""
        content = store_content(db, db.ciphers[self.slot], state)
        gap = Gap.TOO_LARGE if content is None and state.kind is not Kind.FOLDER else None
        new = Version(0, self.slot, path, self.now, self.author, action, *state[:3], content, gap)
        head = None if action in (Action.CREATE, Action.STRAY) else self.head(db, path)
        if state.stamp is not None:
            new = new._replace(large=_large_number(db, head, action, state), stamp=state.stamp)
        return self.record(db, new, head)

    def removal(self, db: Database, path: str) -> None:
        head = self.head(db, path) if path in PLACEHOLDERS else None
        self.deletion(db, path, is_untouched=bool(head and queries.search(db, head.place, limit=1) == [head]))

    def restamp(self, db: Database, path: str, old: int, new: int) -> None:
        """A large file has been given another time, and is the same."""
        if (head := self.head(db, path)) and head.stamp == old:
            db.execute("UPDATE versions SET stamp = ? WHERE id = ?", (new, head.id))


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


def insert(db: Database, new: Version, number: int | None = None, shared: int | None = None) -> int:
    """With a `number`, it takes that version's place. `shared` is its number in a team's history."""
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
            shared,
        ),
    )
    return inserted.lastrowid or 0
