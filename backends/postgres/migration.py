"""Bringing one memory's history from format 1 to this one. That takes its key, and happens once.

Release 0.3 had triggers copy each changed row to `slotfs_log`, and kept all earlier versions in an archive
there, in rows with negative numbers. Releases 0.1 and 0.2 kept no history in the database.
"""

import contextlib
import json
import zlib
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import msgspec

from backends.batches import in_batches
from backends.postgres import records
from backends.postgres.entries import RemoteEntry
from backends.postgres.tables import Tables
from backends.postgres.versions import EntryRecorder, Versions
from policy.callers import ELSEWHERE, NOBODY, Author
from policy.remote import RemoteError
from policy.slots import Rules, SlotSpec
from policy.versions import Version

_SET_CONTENTS = """UPDATE slotfs_entries SET content = given.content
    FROM (SELECT %s::bytea AS ours, * FROM unnest(%s::bytea[], %s::text[])) AS given (ours, entry, content)
    WHERE slot = ours AND id = entry"""
_TAKE_PIECES = """INSERT INTO slotfs_pieces SELECT slot, content, position, sealed FROM slotfs_log
    WHERE slot = %s AND content IS NOT NULL ORDER BY number DESC ON CONFLICT DO NOTHING RETURNING content"""
_DROP_LOG = """DO $$ BEGIN
    IF pg_has_role((SELECT relowner FROM pg_class WHERE oid = to_regclass('slotfs_log')), 'USAGE') THEN
        LOCK slotfs_log NOWAIT;
        IF NOT EXISTS (SELECT FROM slotfs_log) AND NOT row_security_active('slotfs_log')
            AND NOT EXISTS (SELECT FROM slotfs_slots WHERE slot NOT IN (SELECT slot FROM slotfs_changes))
        THEN DROP TABLE slotfs_log; END IF;
    END IF;
EXCEPTION WHEN lock_not_available OR dependent_objects_still_exist THEN NULL; END $$"""


def migrate(spec: SlotSpec, tables: Tables) -> None:
    """Whole or not at all."""
    with tables.transaction():
        if (head := tables.head(lock=True)).mark:
            return  # Another machine was first.
        versions = Versions(tables)
        versions.sequence, versions.now = head.sequence, head.now
        if tables.connection.rows("SELECT to_regclass('slotfs_log') IS NOT NULL") == [(True,)]:
            versions.unused.update(name for (name,) in tables.rows(_TAKE_PIECES))
            _take_archive(versions)
            query = """SELECT time, id, before, sealed FROM slotfs_log
                WHERE slot = %s AND number > 0 AND content IS NULL ORDER BY number"""
            for time, rows in groupby(tables.stream(query), lambda row: row[0]):
                _take_change(spec, versions, time, rows)
            tables.later("DELETE FROM slotfs_log WHERE slot = %s")
        entries = tables.intact(tables.sealed_entries(None)).values()
        for batch in in_batches(entries):
            tables.later(
                _SET_CONTENTS, [tables.id_of(one.path) for one in batch], [one.content for one in batch]
            )
        EntryRecorder(spec.address, NOBODY, head.now).change(versions, ((None, one) for one in entries), {})
        # Whoever happens to upgrade first must not shorten it.
        records.set_retention(tables, max(spec.rules.history_keep, Rules().history_keep))
        versions.finish()
    tables.connection.rows(_DROP_LOG)


def _take_archive(versions: Versions) -> None:
    tables, packed, inflating = versions.tables, bytearray(), zlib.decompressobj()
    query = "SELECT number, sealed FROM slotfs_log WHERE slot = %s AND number < 0 ORDER BY number DESC"
    try:
        for number, sealed in tables.stream(query, rows=8):
            packed += inflating.decompress(tables.keys.unseal(sealed, b"archive %d" % number))
    except (RemoteError, zlib.error):
        return  # Release 0.3 could not read it either.
    if inflating.eof:
        rows, texts = msgspec.msgpack.decode(packed, type=tuple[str, list[memoryview]])
        fields, links = json.loads(rows)
        for (digest, base), data in zip(links, texts, strict=True):
            versions.store(digest, bytes(data), base)
        for version in msgspec.convert(fields, list[Version], dec_hook=lambda kind, value: kind(value)):
            versions.add(version)


def _take_change(spec: SlotSpec, versions: Versions, time: float, rows: Iterable[tuple[Any, ...]]) -> None:
    """Release 0.2 names no author. Rows that are damaged are left out."""
    tables, author, origin = versions.tables, ELSEWHERE, None
    pairs: dict[bytes, tuple[RemoteEntry | None, RemoteEntry | None]] = {}
    for _, entry_id, before, sealed in rows:
        with contextlib.suppress(RemoteError):
            if entry_id is None:
                fields, origin = tables.open_json(sealed, "author")
                author = Author(*fields)
                continue
            old, new = (tables.open_entry(entry_id, row) if row else None for row in (before, sealed))
            author = NOBODY if before == b"" else author  # As it was when the log began.
            pairs[entry_id] = pairs.get(entry_id, (old,))[0], new
    EntryRecorder(spec.address, author, time, origin).change(versions, pairs.values(), {})
