"""Writing a slot's versions, in the transaction of the change that makes them. Everything here blocks."""

import hashlib
import os
import secrets
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from backends.batches import in_batches
from backends.postgres.entries import RemoteEntry
from backends.postgres.tables import Span, Tables
from policy.callers import NOBODY
from policy.edits import Kind, by_depth_first
from policy.recording import Recording
from policy.remote import RemoteError
from policy.versions import Action, Version, is_kept

CHANGE_BITS = 24
"""A version's number is that of its change, shifted by so many bits, plus its place in that change."""
EXPIRED, REDACTED = "expired", "redacted"
"""Why a change has taken contents away."""
_BATCH_ROWS = 1000
_HEADS = """SELECT number, sealed FROM (SELECT %s::bytea AS slot) AS ours, unnest(%s::bytea[]) AS wanted,
    LATERAL (SELECT * FROM slotfs_versions WHERE slot = ours.slot AND path = wanted
        ORDER BY number DESC LIMIT 1) AS head"""
_PUT = """INSERT INTO slotfs_versions SELECT %s, * FROM unnest(
        %b::bigint[], %b::bytea[], %b::float8[], %b::boolean[], %b::text[], %b::integer[], %b::bytea[])
    ON CONFLICT (slot, number) DO UPDATE SET path = excluded.path,
        content = excluded.content, pieces = excluded.pieces, sealed = excluded.sealed"""
_COLLECT = """DELETE FROM slotfs_pieces AS piece WHERE slot = %s AND content = ANY(%s)
    AND NOT EXISTS (SELECT FROM slotfs_entries WHERE (slot, content) = (piece.slot, piece.content))
    AND NOT EXISTS (SELECT FROM slotfs_versions
        WHERE (slot, content) = (piece.slot, piece.content) AND pieces > piece.position)"""


class Prefix(NamedTuple):
    """The first `pieces` of the content of this `name`."""

    name: str
    pieces: int
    size: int
    digest: int


class Row(NamedTuple):
    """As it is sealed. The version's `id` is its number, and its `content` a SHA-256."""

    version: Version
    text: Prefix | None
    bases: list[Prefix]
    """Earlier states of the text, one of which a reader may have. The longest is first."""


def open_row(tables: Tables, number: int, sealed: bytes) -> Row | None:
    """None if it is damaged, which must stop neither the files nor the other versions."""
    try:
        fields = tables.open_json(sealed, f"version {number}")
    except RemoteError:
        return None
    return msgspec.convert(fields, Row, dec_hook=lambda kind, value: kind(value))


def put_rows(tables: Tables, rows: Iterable[Row]) -> None:
    columns = [
        (
            version.id,
            None if version.action is Action.STRAY else tables.id_of(version.path),
            float(version.time),
            version.kind is None,
            *(text[:2] if text else (None, None)),
            tables.seal_json([version, text, bases], f"version {version.id}"),
        )
        for version, text, bases in rows
    ]
    if columns:
        tables.later(_PUT, *map(list, zip(*columns, strict=True)))


class Versions:
    """The versions that one change adds, alters and drops."""

    def __init__(self, tables: Tables) -> None:
        self.tables, self.sequence, self.now = tables, 0, 0.0
        """The number and the time of the change, to be set once the slot is locked."""
        self.cause: str | None = None
        self.unused: set[str] = set()
        """The contents that may have lost their last use."""
        self.texts: dict[int | None, Prefix] = {}
        """By digest."""
        self._heads: dict[str, Row | None] = {}
        self._bases: dict[str, list[Prefix]] = {}
        """For the next version that has a content, by its name."""
        self._ends: dict[str, int] = {}
        self._unsent: dict[int, Row] = {}
        self._touched: list[int] = []
        self._count = 0

    def fetch_later(self, paths: Iterable[str]) -> Callable[[], None]:
        """Ahead of `head`, to do with one query. Queue that, and call the result to finish."""
        if not (missing := {path for path in paths if path not in self._heads}):
            return lambda: None
        self._send()
        rows = self.tables.later(_HEADS, list(map(self.tables.id_of, missing)))

        def take_in() -> None:
            self.tables.connection.send()
            self._heads |= dict.fromkeys(missing)
            for row in filter(None, (open_row(self.tables, *one) for one in rows)):
                self._set_head(row)

        return take_in

    def _set_head(self, row: Row) -> None:
        self._heads[row.version.path] = row
        if row.text:
            self.texts.setdefault(row.text.digest, row.text)
            self._bases[row.text.name] = [row.text]

    def head(self, path: str) -> Row | None:
        self.fetch_later([path])()
        return self._heads[path]

    def add(self, version: Version, number: int | None = None) -> int:
        """Its content has to be among the `texts`. With a `number`, it takes that version's place."""
        if number is None:
            self._count += 1
        else:
            self._touched.append(number)
        number = number or (self.sequence << CHANGE_BITS) + self._count
        text = None if version.content is None else self.texts[version.content]
        bases = [one for one in self._bases.get(text.name, ()) if one.pieces < text.pieces] if text else []
        self._unsent[number] = row = Row(version._replace(id=number, large=None, stamp=None), text, bases)
        if version.action is not Action.STRAY:
            self._set_head(row)
        if len(self._unsent) >= _BATCH_ROWS:
            self._send()
        return number

    def drop_head(self, path: str) -> None:
        row = self._heads.pop(path)
        assert row is not None
        if row.text:  # A reader may never have seen it.
            self._bases[row.text.name] = [row.text, *row.bases[-1:]]
        self.drop([(row.version.id, row.text and row.text.name)])

    def drop(self, versions: Sequence[tuple[int, str | None]]) -> None:
        """Each is a number, with the name of its content."""
        self.unused.update(name for _, name in versions if name)
        if numbers := [number for number, _ in versions if not self._unsent.pop(number, None)]:
            self._touched += numbers
            self.tables.later("DELETE FROM slotfs_versions WHERE slot = %s AND number = ANY(%s)", numbers)

    def store(self, digest: int, data: bytes, base: int | None = None) -> None:
        """Add a text that no file has: `data`, after the text that was stored as `base`."""
        start = self.texts[base] if base else None
        if start and self._ends.get(start.name) != start.pieces:  # Another text has gone on from there.
            data = (self.tables.texts([Span(start.name, 0, start.pieces)])[0] or b"") + data
            start = None
        name, pieces, size, _ = start or (secrets.token_hex(16), 0, 0, 0)
        self.tables.add_pieces([(name, pieces, data)])
        self.texts[digest], self._ends[name] = Prefix(name, pieces + 1, size + len(data), digest), pieces + 1
        self.unused.add(name)

    def _send(self) -> None:
        put_rows(self.tables, self._unsent.values())
        self._unsent = {}

    def finish(self) -> None:
        """Queue the rest, after the entries."""
        self._send()
        for names in in_batches(self.unused - {""}):
            self.tables.later(_COLLECT, names)
        query = "INSERT INTO slotfs_changes VALUES (%s, %s, %s, %s::bigint[], %s)"
        self.tables.later(query, self.sequence, self.now, self._touched, self.cause)


class EntryRecorder(Recording[Versions]):
    """Makes the versions of a change of entries."""

    def head(self, db: Versions, path: str) -> Version | None:
        row = db.head(path)
        return row.version if row else None

    def add(self, db: Versions, new: Version) -> int:
        return db.add(new)

    def drop(self, db: Versions, head: Version) -> None:
        db.drop_head(head.path)

    def change(
        self,
        db: Versions,
        pairs: Iterable[tuple[RemoteEntry | None, RemoteEntry | None]],
        contents: Mapping[str, bytes],
    ) -> None:
        """`pairs` are each path's entry before and after. `contents` are those at hand, by new path."""
        changed = [pair for pair in pairs if _state(pair[0]) != _state(pair[1])]
        olds, news = (
            {
                one.path: one
                for one in sorted(filter(None, side), key=lambda one: by_depth_first(one.path))
                if is_kept(one.path)
            }
            for side in zip((None, None), *changed, strict=True)
        )
        db.fetch_later([*olds, *news])()
        paths = {entry.st_ino: path for path, entry in news.items()}
        moves = {old: paths[one.st_ino] for old, one in olds.items() if paths.get(one.st_ino, old) != old}
        replaced = olds.keys() - moves.keys()
        for path, old in reversed(olds.items()):
            if path not in news and path not in moves:
                is_untouched = stat.S_ISREG(old.st_mode) or old.st_mtime_ns == old.st_atime_ns
                self.deletion(db, path, is_untouched=is_untouched)
        # All depart before any arrives, for the sake of an exchange.
        for version in [self.departure(db, a, b, replacing=b in replaced) for a, b in moves.items()]:
            if version is not None:
                self.arrival(db, version, replacing=version.path in replaced)
                del news[version.path]
        for batch in in_batches(news.values(), lambda entry: entry.st_size):
            unknown = [one for one in batch if stat.S_ISREG(one.st_mode) and one.path not in contents]
            texts = db.tables.texts([Span(one.content, 0, one.pieces) for one in unknown])
            fetched = {entry.path: text for entry, text in zip(unknown, texts, strict=True)}
            for new in batch:
                self._step(db, olds.get(new.path), new, contents.get(new.path, fetched.get(new.path)))

    def _step(self, db: Versions, old: RemoteEntry | None, new: RemoteEntry, data: bytes | None) -> None:
        kind, head = Kind.of(new.st_mode), self.head(db, new.path)
        version = self.version(new.path, Action.OBSERVED if self.author == NOBODY else _action(old, new))
        version = version._replace(kind=kind, mode=stat.S_IMODE(new.st_mode))
        if kind is not Kind.FOLDER:
            if (data := os.fsencode(new.target) if kind is Kind.LINK else data) is None:
                return  # History keeps no such file, or it is damaged.
            digest = int.from_bytes(hashlib.sha256(data).digest())
            version = version._replace(size=len(data), content=digest)
            if kind is Kind.LINK:
                db.store(digest, data)
            else:
                db.texts[digest] = Prefix(new.content, new.pieces, len(data), digest)
        # The commits that make a file are joined.
        is_new = head and head.action is Action.CREATE and head.kind is kind is Kind.FILE
        if head and is_new and self.continues(head) and (not head.size or version.action is Action.CHMOD):
            self.drop(db, head)
            version = version._replace(action=Action.CREATE)
        self.record(db, version, head)


def _state(entry: RemoteEntry | None) -> object:
    """What a version holds. Times are no part of it."""
    return entry and (entry.st_mode, None if stat.S_ISDIR(entry.st_mode) else entry.version)


def _action(old: RemoteEntry | None, new: RemoteEntry) -> Action:
    if old is None or Kind.of(old.st_mode) is not Kind.of(new.st_mode):
        return Action.CREATE
    if old.version == new.version:
        return Action.CHMOD
    return Action.APPEND if old.content and old.content == new.content else Action.WRITE
