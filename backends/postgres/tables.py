"""The tables, and reading them. Everything here blocks, and so runs in a thread."""

import base64
import contextlib
import functools
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from backends.postgres.entries import Copy, RemoteEntry, Snapshot
from backends.postgres.keys import Keys
from backends.postgres.schema import refuse_other_format
from policy import remote
from policy.names import CORE_FILE
from policy.remote import RemoteError

if TYPE_CHECKING:
    from backends.postgres.connection import Connection, Rows

ONE_SNAPSHOT = "REPEATABLE READ, READ ONLY"
_LONGEST_NOTICE = 7000
_HEAD = """SELECT key_name, sequence, tally, (SELECT max(version) FROM slotfs_format),
    has_table_privilege('slotfs_entries', 'INSERT')
        AND current_setting('default_transaction_read_only') = 'off'
    FROM slotfs_slots WHERE slot = %s"""
# The log's last row; the time of its archive; and whether it has a given row, or has archived that since.
_MARKS = """WITH log AS NOT MATERIALIZED (SELECT number, time FROM slotfs_log WHERE slot = %s)
    SELECT number, time, (SELECT time FROM log WHERE number = -1),
        EXISTS (SELECT FROM log WHERE (number, time) = (%s, %s) OR number = -1 AND time > %s)
    FROM (SELECT 1) AS one LEFT JOIN (SELECT * FROM log ORDER BY number DESC LIMIT 1) AS last ON true"""

Mark = tuple[int, float]
"""The number and the time of a row of the log. After a restore, the number alone may be another row's."""


@dataclass
class LastSeen:
    """What one machine has seen of a slot in the database, across its connections."""

    sequence: int = -1
    mark: Mark | None = None
    archived: float | None = None
    """When the log was last rewritten."""
    has_log: bool = False
    may_write: bool = True


def channel_of(keys: Keys) -> str:
    return f"slotfs_{keys.slot[:16].hex()}"


def lock_key(keys: Keys, path: str) -> int:
    """The key of the advisory lock that is a path's lease."""
    return int.from_bytes(keys.digest(b"lease", os.fsencode(path))[:8]) >> 1


def write_notice(keys: Keys, origin: str, paths: Iterable[str]) -> str:
    """What other mounts are told of a change. An empty notice makes them look at everything."""
    notice = base64.b64encode(keys.seal(json.dumps([origin, *paths]).encode(), b"notice")).decode()
    return notice if len(notice) <= _LONGEST_NOTICE else ""


def read_notice(keys: Keys, origin: str, notice: bytes) -> list[str] | None:
    """The paths that another mount has changed, or None if any path may have changed."""
    try:
        sender, *paths = json.loads(keys.unseal(base64.b64decode(notice), b"notice"))
    except (RemoteError, ValueError):
        return None
    return [] if sender == origin else paths


class Tally(NamedTuple):
    """A checksum of a slot's entries: the exclusive or of a keyed hash of each, which is its share."""

    total: int = 0
    core: int = 0
    """The share of `core.md` alone, which is read and believed before all the rest."""


class Tables:
    """One slot's rows. An entry opens only under its path's id, and a piece only where its entry says."""

    def __init__(self, connection: "Connection", keys: Keys, seen: LastSeen | None = None) -> None:
        self.connection, self.transaction = connection, connection.transaction
        self.keys = keys
        self.seen = seen or LastSeen(has_log=connection.has_log)

    def later(self, query: str, *values: object) -> "Rows":
        """Queue a statement whose first parameter is the slot."""
        return self.connection.later(query, [self.keys.slot, *values])

    def rows(self, query: str, *values: object) -> "Rows":
        return self.connection.rows(query, [self.keys.slot, *values])

    def seal_json(self, value: object, about: str) -> bytes:
        return self.keys.seal(json.dumps(value).encode(), about.encode())

    def open_json(self, sealed: bytes, about: str) -> Any:
        return json.loads(self.keys.unseal(sealed, about.encode()))

    def id_of(self, path: str) -> bytes:
        return self.keys.digest(b"path", os.fsencode(path))

    def share_of(self, sealed: bytes) -> int:
        """What an entry adds to the tally, by exclusive or."""
        return int.from_bytes(self.keys.digest(b"tally", sealed))

    def seal_tally(self, tally: Tally, sequence: int) -> bytes:
        return self.seal_json(tally, f"tally {sequence}")

    def head(self, *, lock: bool = False) -> tuple[int, Tally | None]:
        """The slot's sequence, and its tally unless that is damaged."""
        return self.head_later(lock=lock)()

    def head_later(self, *, lock: bool = False) -> Callable[[], tuple[int, Tally | None]]:
        """Queue the query. The result raises RemoteError if the slot has gone back behind what was seen."""
        seen, (number, time) = replace(self.seen), self.seen.mark or (0, 0.0)
        rows = self.later(_HEAD + (" FOR UPDATE" if lock else ""))
        marks = self.later(_MARKS, number, time, time) if seen.has_log else []

        def result() -> tuple[int, Tally | None]:
            self.connection.send()
            if not rows:
                raise remote.absent()
            ((key_name, sequence, sealed, version, self.seen.may_write),) = rows
            refuse_other_format(version)
            try:
                tally = Tally(*self.open_json(sealed, f"tally {sequence}"))
            except RemoteError:
                if key_name != self.keys.name:
                    raise remote.wrong_key() from None
                tally = None
            if sequence < seen.sequence or (marks and seen.mark and not marks[0][3]):
                raise remote.restored()
            self.note(sequence, marks)
            return sequence, tally

        return result

    def marks_later(self) -> "Rows":
        return self.later(_MARKS, 0, 0.0, 0.0) if self.seen.has_log else []

    def note(self, sequence: int, marks: "Rows") -> None:
        """Remember a committed state."""
        if sequence >= self.seen.sequence:
            self.seen.sequence = sequence
            for number, time, archived, _ in marks:
                self.seen.mark, self.seen.archived = number and (number, time), archived

    def entries_later(self, paths: Iterable[str] | None) -> "Rows":
        """The ids and rows of these paths, or of all."""
        query = "SELECT id, sealed FROM slotfs_entries WHERE slot = %s"
        if paths is None:
            return self.later(query)
        return self.later(f"{query} AND id = ANY(%s)", [self.id_of(path) for path in paths])

    def sealed_entries(self, paths: Iterable[str] | None) -> dict[bytes, bytes]:
        rows = self.entries_later(paths)
        self.connection.send()
        return dict(rows)

    def seal_entry(self, entry: RemoteEntry) -> bytes:
        return self.keys.seal(json.dumps(entry._asdict()).encode(), b"entry " + self.id_of(entry.path))

    def open_entry(self, entry_id: bytes, sealed: bytes) -> RemoteEntry:
        return RemoteEntry(**json.loads(self.keys.unseal(sealed, b"entry " + entry_id)))

    def add_piece(self, content: str, position: int, data: bytes) -> None:
        sealed = self.keys.seal(data, f"piece {content} {position}".encode())
        self.later("INSERT INTO slotfs_pieces VALUES (%s, %s, %s, %b)", content, position, sealed)

    def open_piece(self, content: str, position: int, sealed: bytes) -> bytes:
        return self.keys.unseal(sealed, f"piece {content} {position}".encode())

    def content(self, entry: RemoteEntry, have: Copy | None = None) -> bytes:
        """A file's bytes. If it has only grown since the copy that we `have`, just the rest is fetched."""
        return self.content_later(entry, have)()

    def content_later(self, entry: RemoteEntry, have: Copy | None = None) -> Callable[[], bytes]:
        if have is None or have.entry.content != entry.content or have.entry.pieces > entry.pieces:
            have = Copy(entry._replace(pieces=0), b"")
        positions, start = range(have.entry.pieces, entry.pieces), have.data
        if not positions:
            return lambda: start
        query = (
            "SELECT position, sealed FROM slotfs_pieces WHERE slot = %s AND content = %s AND position >= %s"
        )
        rows = self.later(query, entry.content, positions.start)

        def result() -> bytes:
            self.connection.send()
            pieces: dict[int, bytes] = dict(rows)
            return start + b"".join(
                self.open_piece(entry.content, at, pieces.get(at, b"")) for at in positions
            )

        return result

    def read(
        self, paths: list[str] | None, copies: Mapping[str, Copy], wanted: Callable[[RemoteEntry], bool]
    ) -> Snapshot:
        """Read these paths, or all, with the contents that are `wanted` or are outdated in `copies`."""
        # Most reads fetch no content, and then need no second round trip to end their transaction.
        with self.transaction(ONE_SNAPSHOT):
            head, rows = self.head_later(), self.entries_later(paths)
            if paths is None:
                self.connection.on_answer()  # A listing may take long.
        snapshot = self.snapshot(head(), dict(rows), paths, copies, wanted)
        if not snapshot.unreadable:
            return snapshot
        with self.transaction(ONE_SNAPSHOT):  # A file may just have been replaced.
            return self.snapshot(self.head(), self.sealed_entries(paths), paths, copies, wanted)

    def snapshot(
        self,
        head: tuple[int, Tally | None],
        rows: Mapping[bytes, bytes],
        paths: list[str] | None,
        copies: Mapping[str, Copy],
        wanted: Callable[[RemoteEntry], bool],
    ) -> Snapshot:
        (sequence, tally), found, asked = head, self.intact(rows), {}
        for path, entry in found.items():
            have = copies.get(path)
            if have.entry.version != entry.version if have else wanted(entry):
                asked[path] = self.content_later(entry, have)
        contents, unreadable = {}, []
        for path, content in asked.items():
            try:
                contents[path] = content()
            except RemoteError:
                unreadable.append(path)
        absent = dict.fromkeys(path for path in paths or () if self.id_of(path) not in rows)
        is_partial = tally is None or len(found) < len(rows)
        if tally is not None and paths is None:
            is_partial |= tally.total != self.tally_of(rows.values())
        elif tally is not None and CORE_FILE in (paths or ()):
            is_partial |= tally.core != self.tally_of(filter(None, [rows.get(self.id_of(CORE_FILE))]))
        return Snapshot(sequence, absent | found, contents, paths is None, is_partial, tuple(unreadable))

    def intact(self, rows: Mapping[bytes, bytes]) -> dict[str, RemoteEntry]:
        """The entries that can be decrypted, by path."""
        entries = {}
        for entry_id, sealed in rows.items():
            with contextlib.suppress(RemoteError):
                entry = self.open_entry(entry_id, sealed)
                entries[entry.path] = entry
        return entries

    def tally_of(self, rows: Iterable[bytes]) -> int:
        return functools.reduce(operator.xor, map(self.share_of, rows), 0)
