"""Writing history, so that the many steps of an editor's save come out as one version."""

import os
from sqlite3 import Connection
from typing import NamedTuple

from backends.history import queries
from policy.callers import NOBODY, Author
from policy.versions import (
    APPEND_RUN_SECONDS,
    SAVE_SECONDS,
    Action,
    Gap,
    Kind,
    Version,
    is_draft_of,
    is_same_step,
    is_transient,
)

_LARGE_CONTENT = 256 * 1024


class State(NamedTuple):
    """What is at a path."""

    kind: Kind
    mode: int
    size: int = 0
    sha256: bytes | None = None
    """None for a folder, and for a file too large to keep."""
    data: bytes = b""
    base: bytes | None = None
    """If set, the digest of a stored content, and `data` is only what follows it."""


class Recorder:
    """Changes of one author, at one time, in one slot."""

    def __init__(self, slot: str, author: Author, now: float) -> None:
        self._slot = slot
        self._author = author
        self._now = now

    def state(self, db: Connection, path: str, action: Action, state: State) -> int:
        """Record `state`, unless it is what history has already. Returns its version's id."""
        content = _stored(db, state)
        gap = Gap.TOO_LARGE if content is None and state.kind is not Kind.FOLDER else None
        new = Version(
            0,
            self._slot,
            path,
            self._now,
            self._author,
            action,
            state.kind,
            state.mode,
            state.size,
            content,
            gap,
        )
        if action is Action.CREATE:
            return self.arrival(db, new, replacing=False)
        head = None if action is Action.STRAY else queries.head(db, self._slot, path)
        if head is not None:
            same = _state_of(head) == _state_of(new)
            if same and (gap is None or action is Action.FOUND):
                return head.id
            if head.action is action is Action.APPEND and self._continues(head, APPEND_RUN_SECONDS):
                _delete(db, head)
        return _insert(db, new)

    def removal(self, db: Connection, path: str) -> None:
        head = queries.head(db, self._slot, path)
        if head is not None and is_transient(path) and head.author == self._author:
            # A backup holds what its original's history has, and a probe holds nothing.
            is_empty = head.action is Action.CREATE and head.size == 0
            if is_empty or head.action is Action.MOVE_IN:
                _delete(db, head)
                head = queries.head(db, self._slot, path)
                if head is None or head.kind is None:
                    return
        _insert(db, Version(0, self._slot, path, self._now, self._author, Action.DELETE, None))

    def departure(self, db: Connection, old: str, new: str, *, replacing: bool) -> Version | None:
        """The first half of a move. Returns the version for `arrival`, if history knows `old`."""
        head = queries.head(db, self._slot, old)
        if head is None or head.kind is None:
            return None
        moved = head._replace(path=new, time=self._now, author=self._author)
        if (
            head.action is Action.CREATE
            and self._continues(head)
            and is_draft_of(old, new, replacing=replacing)
        ):
            _delete(db, head)
            return moved
        _insert(db, Version(0, self._slot, old, self._now, self._author, Action.MOVE_OUT, None, other=new))
        return moved._replace(action=Action.MOVE_IN, other=old)

    def arrival(self, db: Connection, new: Version, *, replacing: bool) -> int:
        head = None if replacing else queries.head(db, self._slot, new.path)
        if head is not None and head.kind is not None:
            _insert(db, Version(0, self._slot, new.path, self._now, NOBODY, Action.FOUND, None))
        elif head is not None and head.other and is_transient(head.other) and self._continues(head):
            _delete(db, head)  # The editor had moved the old file aside to write this one.
            replacing = True
        return _insert(
            db, new._replace(action=Action.WRITE) if replacing and new.action is Action.CREATE else new
        )

    def _continues(self, earlier: Version, seconds: float = SAVE_SECONDS) -> bool:
        return is_same_step(earlier, self._author, self._now, seconds)


def _state_of(version: Version) -> tuple[object, ...]:
    return version.kind, version.mode, version.size, version.content, version.gap


def _stored(db: Connection, state: State) -> int | None:
    if state.sha256 is None:
        return None
    known = queries.content_id(db, state.sha256)
    if known is not None:
        return known
    base = state.base and queries.content_id(db, state.base)
    if state.base and base is None:
        raise LookupError("the base of this append is no longer in history")
    insert = "INSERT INTO contents (sha256, base, data) VALUES (?, ?, {})"
    if len(state.data) < _LARGE_CONTENT:
        return db.execute(insert.format("?"), (state.sha256, base, state.data)).lastrowid
    # A parameter is copied while every other thread waits; a blob is written while they run.
    row = db.execute(insert.format("zeroblob(?)"), (state.sha256, base, len(state.data))).lastrowid or 0
    with db.blobopen("contents", "data", row) as blob:
        blob.write(state.data)
    return row


def _insert(db: Connection, new: Version) -> int:
    inserted = db.execute(
        "INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            new.slot,
            os.fsencode(new.path),
            new.time,
            *new.author,
            new.action.value,
            new.kind and new.kind.value,
            new.mode,
            new.size,
            new.content,
            new.gap and new.gap.value,
            new.other and os.fsencode(new.other),
        ),
    )
    return inserted.lastrowid or 0


def _delete(db: Connection, version: Version) -> None:
    db.execute("DELETE FROM versions WHERE id = ?", (version.id,))
