"""The tables, and reading them. Everything here blocks, and so runs in a thread."""

import base64
import contextlib
import functools
import json
import operator
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from backends.batches import BATCH_ITEMS, in_batches
from backends.postgres.entries import Copy, RemoteEntry, Snapshot, folder_of
from backends.postgres.keys import Keys
from backends.postgres.schema import TABLES, refuse_other_format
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
# The time; the last change; whether a given change is there, or older than all that are; and, if any tables
# have row-level security, whether one of those has no policy, and so shows no row.
_MARKS = f"""WITH changes AS NOT MATERIALIZED (SELECT sequence, time FROM slotfs_changes WHERE slot = %s)
    SELECT extract(epoch FROM clock_timestamp())::float8, sequence, time,
        EXISTS (SELECT FROM changes WHERE (sequence, time) = (%s, %s))
            OR (SELECT sequence > %s FROM changes ORDER BY sequence LIMIT 1),
        (SELECT bool_or(NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = ours))
            FROM unnest('{{{",".join(TABLES)}}}'::regclass[]) AS ours WHERE row_security_active(ours))
    FROM (SELECT 1) AS one LEFT JOIN (SELECT * FROM changes ORDER BY sequence DESC LIMIT 1) AS last ON true"""
_SPANS = """SELECT place, position, sealed FROM (SELECT %s::bytea AS ours) AS given,
    unnest(%s::text[], %s::integer[], %s::integer[]) WITH ORDINALITY AS span (name, low, high, place),
    slotfs_pieces WHERE slot = ours AND content = name AND position >= low AND position < high"""
# Versions keep old contents, which an entry that was put back to an older state must not open.
_OF_FILES = """AND (EXISTS (SELECT FROM slotfs_entries WHERE slot = ours AND content = name)
    OR NOT EXISTS (SELECT FROM slotfs_changes WHERE slot = ours))"""

Mark = tuple[int, float]
"""The number and the time of a change. After a restore, the number alone may be another change's."""


@dataclass
class LastSeen:
    """What one machine has seen of a slot in the database, across its connections."""

    sequence: int = -1
    mark: Mark | None = None
    may_write: bool = True
    has_row_security: bool = False


class Span(NamedTuple):
    """Some pieces of a content."""

    name: str
    start: int
    stop: int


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


class Head(NamedTuple):
    sequence: int
    tally: Tally | None
    """None if it is damaged."""
    mark: Mark | None
    """None until the slot's history has been brought to this format."""
    now: float
    """By the server's clock."""


class Tables:
    """One slot's rows. An entry opens only under its path's id, and a piece only where its entry says."""

    def __init__(self, connection: "Connection", keys: Keys, seen: LastSeen | None = None) -> None:
        self.connection, self.transaction = connection, connection.transaction
        self.keys = keys
        self.seen = seen or LastSeen()

    def later(self, query: str, *values: object) -> "Rows":
        """Queue a statement whose first parameter is the slot."""
        return self.connection.later(query, [self.keys.slot, *values])

    def rows(self, query: str, *values: object) -> "Rows":
        return self.connection.rows(query, [self.keys.slot, *values])

    def stream(self, query: str, rows: int = BATCH_ITEMS) -> Iterator[tuple[Any, ...]]:
        """In a transaction: the rows as they are now, fetched a few at a time."""
        self.connection.send()
        with self.connection.db.cursor(f"slotfs_{secrets.token_hex(8)}", binary=True) as cursor:
            cursor.itersize = rows
            yield from cursor.execute(query.encode(), [self.keys.slot])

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

    def _open_tally(self, sealed: bytes, sequence: int) -> Tally | None:
        with contextlib.suppress(RemoteError):
            return Tally(*self.open_json(sealed, f"tally {sequence}"))
        return None

    def head(self, *, lock: bool = False) -> Head:
        return self.head_later(lock=lock)()

    def head_later(self, *, lock: bool = False) -> Callable[[], Head]:
        """Queue the query. The result raises RemoteError if the slot has gone back behind what was seen."""
        seen, (number, time) = replace(self.seen), self.seen.mark or (0, 0.0)
        rows = self.later(_HEAD + (" FOR UPDATE" if lock else ""))
        marks = self.later(_MARKS, number, time, number)

        def result() -> Head:
            self.connection.send()
            ((now, last, last_time, continues, hides_all),) = marks
            self.seen.has_row_security = hides_all is not None
            if hides_all or (self.seen.has_row_security and not rows):
                raise remote.row_security()
            if not rows:
                raise remote.absent()
            ((key_name, sequence, sealed, version, self.seen.may_write),) = rows
            refuse_other_format(version)
            tally = self._open_tally(sealed, sequence)
            if tally is None and key_name != self.keys.name:
                raise remote.wrong_key()
            if tally is None and last:  # The count may have been reset, and the changes know better.
                sequence, tally = last, self._open_tally(sealed, last)
            if sequence < seen.sequence or (seen.mark and not continues):
                raise remote.restored()
            self.note(sequence, mark := None if last is None else (last, last_time))
            return Head(sequence, tally, mark, now)

        return result

    def note(self, sequence: int, mark: Mark | None) -> None:
        """Remember a committed state."""
        if sequence >= self.seen.sequence:
            self.seen.sequence, self.seen.mark = sequence, mark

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

    def put_entries(self, entries: Sequence[RemoteEntry]) -> list[bytes]:
        """Returns them as they are sealed."""
        ids = [self.id_of(entry.path) for entry in entries]
        sealed = [
            self.keys.seal(json.dumps(entry._asdict()).encode(), b"entry " + entry_id)
            for entry_id, entry in zip(ids, entries, strict=True)
        ]
        query = """INSERT INTO slotfs_entries
            SELECT %s, * FROM unnest(%b::bytea[], %b::bytea[], %b::bytea[], %b::text[])
            ON CONFLICT (slot, id) DO UPDATE SET sealed = excluded.sealed, content = excluded.content"""
        parents = [self.id_of(folder_of(entry.path)) if entry.path else b"" for entry in entries]
        self.later(query, ids, parents, sealed, [entry.content for entry in entries])
        return sealed

    def open_entry(self, entry_id: bytes, sealed: bytes) -> RemoteEntry:
        return RemoteEntry(**json.loads(self.keys.unseal(sealed, b"entry " + entry_id)))

    def add_pieces(self, pieces: Iterable[tuple[str, int, bytes]]) -> None:
        """Each is a content's name, a position in it, and the data."""
        query = """INSERT INTO slotfs_pieces SELECT %s, * FROM unnest(%b::text[], %b::integer[], %b::bytea[])
            ON CONFLICT (slot, content, position) DO UPDATE SET sealed = excluded.sealed"""
        rows = ((name, at, self.keys.seal(data, f"piece {name} {at}".encode())) for name, at, data in pieces)
        for batch in in_batches(rows, lambda row: len(row[2])):
            self.later(query, *map(list, zip(*batch, strict=True)))

    def texts(self, spans: Sequence[Span], condition: str = "") -> list[bytes | None]:
        """None for one that is damaged."""
        if not any(span.start < span.stop for span in spans):
            return [b""] * len(spans)
        rows = self.rows(f"{_SPANS} {condition}", *map(list, zip(*spans, strict=True)))
        sealed = {(place, position): piece for place, position, piece in rows}

        def text(place: int, span: Span) -> bytes | None:
            with contextlib.suppress(RemoteError):
                return b"".join(
                    self.keys.unseal(sealed.get((place, at), b""), f"piece {span.name} {at}".encode())
                    for at in range(span.start, span.stop)
                )
            return None

        return [text(*one) for one in enumerate(spans, 1)]

    def contents(self, files: Sequence[tuple[RemoteEntry, Copy | None]]) -> list[bytes | None]:
        """Each file's bytes. If it has only grown since the copy beside it, just the rest is fetched."""
        starts, spans = [], []
        for entry, have in files:
            start, pieces = b"", 0
            if have and have.entry.content == entry.content and have.entry.pieces <= entry.pieces:
                start, pieces = have.data, have.entry.pieces
            starts.append(start)
            spans.append(Span(entry.content, pieces, entry.pieces))
        rests = self.texts(spans, _OF_FILES)
        return [rest if rest is None else start + rest for start, rest in zip(starts, rests, strict=True)]

    def content(self, entry: RemoteEntry, have: Copy | None = None) -> bytes:
        if (content := self.contents([(entry, have)])[0]) is None:
            raise remote.damaged()
        return content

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
        head: Head,
        rows: Mapping[bytes, bytes],
        paths: list[str] | None,
        copies: Mapping[str, Copy],
        wanted: Callable[[RemoteEntry], bool],
    ) -> Snapshot:
        (sequence, tally, *_), found, asked = head, self.intact(rows), {}
        for path, entry in found.items():
            have = copies.get(path)
            if have.entry.version != entry.version if have else wanted(entry):
                asked[path] = entry, have
        fetched = dict(zip(asked, self.contents(list(asked.values())), strict=True))
        contents = {path: content for path, content in fetched.items() if content is not None}
        unreadable = [path for path in fetched if path not in contents]
        absent = dict.fromkeys(path for path in paths or () if self.id_of(path) not in rows)
        is_partial = tally is None or len(found) < len(rows)
        if tally is not None and paths is None:
            is_partial |= tally.total != self.tally_of(rows.values())
        elif tally is not None and CORE_FILE in (paths or ()):
            is_partial |= tally.core != self.tally_of(filter(None, [rows.get(self.id_of(CORE_FILE))]))
        if self.seen.has_row_security and is_partial:
            raise remote.row_security()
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
