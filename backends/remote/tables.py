"""The tables, and reading them. Everything here blocks, and so runs in a thread."""

import base64
import contextlib
import functools
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from backends.remote.entries import Copy, Entry, Snapshot
from backends.remote.keys import Keys
from policy import remote
from policy.names import CORE_FILE
from policy.remote import RemoteError

if TYPE_CHECKING:
    from backends.remote.connection import Connection

FORMAT = 1
_SCHEMA = f"""
CREATE TABLE slotfs_format (version integer NOT NULL);
INSERT INTO slotfs_format VALUES ({FORMAT});
-- Every change locks its slot's row and counts `sequence` up. `tally` is a sealed sum over the slot's
-- entries, which gives away one that was removed or put back to an older state.
CREATE TABLE slotfs_slots (
    slot bytea PRIMARY KEY, key_name bytea NOT NULL, sequence bigint NOT NULL, tally bytea NOT NULL);
-- `id` and `parent` are keyed hashes of paths.
CREATE TABLE slotfs_entries (
    slot bytea, id bytea, parent bytea NOT NULL, sealed bytea NOT NULL, PRIMARY KEY (slot, id));
CREATE INDEX ON slotfs_entries (slot, parent);
CREATE TABLE slotfs_pieces (
    slot bytea, content text, position integer, sealed bytea NOT NULL, PRIMARY KEY (slot, content, position));
"""
_SCHEMA_LOCK = int.from_bytes(b"slotfs")
_LONGEST_NOTICE = 7000


def ensure_schema(connection: "Connection") -> None:
    db = connection.db
    with connection.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", [_SCHEMA_LOCK])
        query = """SELECT FROM pg_tables
            WHERE tablename = 'slotfs_format' AND schemaname = ANY(current_schemas(false))"""
        if not db.execute(query).rowcount:
            db.execute(_SCHEMA.encode())
        versions = [version for (version,) in db.execute("SELECT version FROM slotfs_format")]
    if versions != [FORMAT]:
        raise remote.newer_schema(versions[0]) if versions else remote.damaged()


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

    def __init__(self, connection: "Connection", keys: Keys) -> None:
        self.db, self.transaction = connection.db, connection.transaction
        self.keys = keys

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """Run a query whose first parameter is the slot."""
        return self.db.execute(query.encode(), [self.keys.slot, *values], binary=True).fetchall()

    def id_of(self, path: str) -> bytes:
        return self.keys.digest(b"path", os.fsencode(path))

    def share_of(self, sealed: bytes) -> int:
        """What an entry adds to the tally, by exclusive or."""
        return int.from_bytes(self.keys.digest(b"tally", sealed))

    def seal_tally(self, tally: Tally, sequence: int) -> bytes:
        return self.keys.seal(json.dumps(tally).encode(), b"tally %d" % sequence)

    def head(self, *, lock: bool = False) -> tuple[int, Tally | None]:
        """The slot's sequence, and its tally unless that is damaged."""
        query = "SELECT key_name, sequence, tally FROM slotfs_slots WHERE slot = %s"
        rows = self.rows(query + (" FOR UPDATE" if lock else ""))
        if not rows:
            raise remote.damaged()
        ((key_name, sequence, tally),) = rows
        try:
            return sequence, Tally(*json.loads(self.keys.unseal(tally, b"tally %d" % sequence)))
        except RemoteError:
            if key_name != self.keys.name:
                raise remote.wrong_key() from None
            return sequence, None

    def sealed_entries(self, paths: Iterable[str] | None) -> dict[bytes, bytes]:
        """The rows of these paths, or of all, by id."""
        query = "SELECT id, sealed FROM slotfs_entries WHERE slot = %s"
        if paths is None:
            return dict(self.rows(query))
        return dict(self.rows(f"{query} AND id = ANY(%s)", [self.id_of(path) for path in paths]))

    def seal_entry(self, entry: Entry) -> bytes:
        return self.keys.seal(json.dumps(entry._asdict()).encode(), b"entry " + self.id_of(entry.path))

    def open_entry(self, entry_id: bytes, sealed: bytes) -> Entry:
        return Entry(**json.loads(self.keys.unseal(sealed, b"entry " + entry_id)))

    def add_piece(self, content: str, position: int, data: bytes) -> None:
        sealed = self.keys.seal(data, f"piece {content} {position}".encode())
        self.db.execute(
            "INSERT INTO slotfs_pieces VALUES (%s, %s, %s, %b)", [self.keys.slot, content, position, sealed]
        )

    def content(self, entry: Entry, have: Copy | None = None) -> bytes:
        """A file's bytes. If it has only grown since the copy that we `have`, just the rest is fetched."""
        if have is None or have.entry.content != entry.content or have.entry.pieces > entry.pieces:
            have = Copy(entry._replace(pieces=0), b"")
        positions = range(have.entry.pieces, entry.pieces)
        if not positions:
            return have.data
        query = (
            "SELECT position, sealed FROM slotfs_pieces WHERE slot = %s AND content = %s AND position >= %s"
        )
        pieces = dict(self.rows(query, entry.content, positions.start))
        opened = (
            self.keys.unseal(pieces.get(at, b""), f"piece {entry.content} {at}".encode()) for at in positions
        )
        return b"".join([have.data, *opened])

    def read(
        self, paths: list[str] | None, copies: Mapping[str, Copy], wanted: Callable[[Entry], bool]
    ) -> Snapshot:
        """Read these paths, or all, with the contents that are `wanted` or are outdated in `copies`."""
        with self.transaction("REPEATABLE READ, READ ONLY"):
            sequence, tally = self.head()
            rows = self.sealed_entries(paths)
            found = self.intact(rows)
            contents, unreadable = {}, []
            for path, entry in found.items():
                have = copies.get(path)
                if have.entry.version != entry.version if have else wanted(entry):
                    try:
                        contents[path] = self.content(entry, have)
                    except RemoteError:
                        unreadable.append(path)
        absent = dict.fromkeys(path for path in paths or () if self.id_of(path) not in rows)
        is_partial = tally is None or len(found) < len(rows)
        if tally is not None and paths is None:
            is_partial |= tally.total != self.tally_of(rows.values())
        elif tally is not None and CORE_FILE in (paths or ()):
            is_partial |= tally.core != self.tally_of(filter(None, [rows.get(self.id_of(CORE_FILE))]))
        return Snapshot(sequence, absent | found, contents, paths is None, is_partial, tuple(unreadable))

    def intact(self, rows: Mapping[bytes, bytes]) -> dict[str, Entry]:
        """The entries that can be decrypted, by path."""
        entries = {}
        for entry_id, sealed in rows.items():
            with contextlib.suppress(RemoteError):
                entry = self.open_entry(entry_id, sealed)
                entries[entry.path] = entry
        return entries

    def tally_of(self, rows: Iterable[bytes]) -> int:
        return functools.reduce(operator.xor, map(self.share_of, rows), 0)
