"""Making versions of the changes in a remote memory's log. Every machine makes the same ones."""

import hashlib
import os
import stat
from collections.abc import Mapping
from typing import TYPE_CHECKING

from backends.postgres.entries import RemoteEntry
from backends.postgres.log import LoggedChange
from fsmount.history import queries
from fsmount.history.database import Database
from fsmount.history.recording import Capture, Recorder
from policy.callers import NOBODY
from policy.edits import Kind, by_depth_first
from policy.slots import SlotSpec
from policy.versions import Action, is_kept

if TYPE_CHECKING:
    from hashlib import _Hash


class Replay:
    def __init__(self, spec: SlotSpec, contents: Mapping[str, bytes]) -> None:
        self._spec, self._contents = spec, contents
        self._hashed: dict[str, tuple[int, _Hash]] = {}
        """By content: how far it has been hashed, so that a series of appends is read once."""

    def record(self, change: LoggedChange, db: Database) -> None:
        recorder = Recorder(self._spec.address, change.author, change.cursor.time, change.origin)
        olds, news = (
            {one.path: one for one in sorted(filter(None, side), key=lambda one: by_depth_first(one.path))}
            for side in zip((None, None), *change.entries, strict=True)
        )
        olds, news = ({path: one for path, one in side.items() if is_kept(path)} for side in (olds, news))
        paths = {entry.st_ino: path for path, entry in news.items()}
        moves = {old: paths[one.st_ino] for old, one in olds.items() if paths.get(one.st_ino, old) != old}
        replaced = olds.keys() - moves.keys()
        for path in reversed(olds):
            if path not in news and path not in moves:
                recorder.removal(db, path)
        # All depart before any arrives, for the sake of an exchange.
        for version in [
            recorder.departure(db, old, new, replacing=new in replaced) for old, new in moves.items()
        ]:
            if version is not None:
                recorder.arrival(db, version, replacing=version.path in replaced)
                del news[version.path]
        for path, new in news.items():
            action = Action.OBSERVED if change.author == NOBODY else _action(olds.get(path), new)
            if state := self._capture(db, olds.get(path), new):
                recorder.step(db, path, action, state)

    def _capture(self, db: Database, old: RemoteEntry | None, new: RemoteEntry) -> Capture | None:
        """None for what history does not keep, and for damaged content."""
        kind, mode, size = Kind.of(new.st_mode), stat.S_IMODE(new.st_mode), new.st_size
        if kind is Kind.FOLDER:
            return Capture(kind, mode)
        if kind is Kind.LINK:
            return Capture(
                kind, mode, size, hashlib.sha256(os.fsencode(new.target)).digest(), os.fsencode(new.target)
            )
        data = self._contents.get(new.content, b"")
        if not stat.S_ISREG(new.st_mode) or len(data) < size:
            return None
        start = old.st_size if old and old.content == new.content and old.st_size < size else 0
        base = self._digest(new.content, start) if start else None
        if not (base and queries.content_id(db, db.ciphers[self._spec.address].blind_digest(base))):
            start, base = 0, None
        return Capture(kind, mode, size, self._digest(new.content, size), data[start:size], base)

    def _digest(self, content: str, size: int) -> bytes:
        done, hasher = self._hashed.get(content, (0, hashlib.sha256()))
        if done > size:
            done, hasher = 0, hashlib.sha256()
        hasher.update(self._contents.get(content, b"")[done:size])
        self._hashed[content] = size, hasher
        return hasher.digest()


def _action(old: RemoteEntry | None, new: RemoteEntry) -> Action:
    if old is None or Kind.of(old.st_mode) is not Kind.of(new.st_mode):
        return Action.CREATE
    if old.version == new.version:
        return Action.CHMOD
    return Action.APPEND if old.content and old.content == new.content else Action.WRITE
