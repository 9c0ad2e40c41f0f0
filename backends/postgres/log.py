"""A slot's past in the database: an archive of versions, and the changes since. Everything here blocks."""

import contextlib
import stat
from collections import defaultdict
from itertools import count, groupby, takewhile
from typing import Any, NamedTuple

from backends.postgres.entries import RemoteEntry
from backends.postgres.tables import ONE_SNAPSHOT, Tables
from backends.postgres.transaction import advance
from policy import remote
from policy.callers import ELSEWHERE, NOBODY, Author
from policy.remote import RemoteError
from policy.units import MIB


class Cursor(NamedTuple):
    """How far a machine has read the log: the time of the archive, and the last row's number and time."""

    archived: float | None = None
    number: int = 0
    time: float = 0.0


class LoggedChange(NamedTuple):
    """One transaction."""

    cursor: Cursor
    author: Author
    origin: str | None
    entries: list[tuple[RemoteEntry | None, RemoteEntry | None]]
    """Each before and after."""


class News(NamedTuple):
    cursor: Cursor
    archive: bytes | None
    """Unless this is None, the reader has to start over, and from this. It may be empty."""
    changes: list[LoggedChange]
    contents: dict[str, bytes]
    """By name. Each entry's content is a start of its name's, unless that is damaged."""


def _continues(tables: Tables, cursor: Cursor) -> bool:
    """Whether the log still has all that led up to `cursor`."""
    query = """WITH log AS NOT MATERIALIZED (SELECT number, time FROM slotfs_log WHERE slot = %s)
        SELECT (SELECT time FROM log WHERE number = -1),
            EXISTS (SELECT FROM log WHERE (number, time) = (%s, %s))"""
    return tables.rows(query, cursor.number, cursor.time) == [(cursor.archived, True)]


def read(since: Cursor, tables: Tables) -> News:
    with tables.transaction(ONE_SNAPSHOT):
        head = tables.head_later()
        continues = _continues(tables, since)
        head()
        query = """SELECT number, time, id, before, sealed FROM slotfs_log
            WHERE slot = %s AND number > %s AND content IS NULL ORDER BY number"""
        rows = tables.later(query, since.number if continues else -(2**62))
    parts = [row for row in reversed(rows) if row[0] < 0]
    cursor = since if continues else Cursor(parts[0][1], -1, parts[0][1]) if parts else Cursor()
    archive = b"".join(tables.keys.unseal(row[-1], b"archive %d" % row[0]) for row in parts)
    changes = []
    for time, group in groupby(rows[len(parts) :], lambda row: row[1]):
        together = list(group)
        changes.append(_change(tables, cursor := Cursor(cursor.archived, together[-1][0], time), together))
    names = {new.content for change in changes for _, new in change.entries if new and new.pieces}
    return News(cursor, None if continues else archive, changes, _contents(tables, names, cursor))


def _change(tables: Tables, cursor: Cursor, rows: list[tuple[Any, ...]]) -> LoggedChange:
    """Release 0.2 names no author. Rows that are damaged are left out."""
    author, origin, befores, afters = ELSEWHERE, None, dict[bytes, RemoteEntry | None](), {}
    for _, _, entry_id, before, sealed in rows:
        with contextlib.suppress(RemoteError):
            if entry_id is None:
                fields, origin = tables.open_json(sealed, "author")
                author = Author(*fields)
                continue
            old, new = (tables.open_entry(entry_id, row) if row else None for row in (before, sealed))
            author = NOBODY if before == b"" else author  # As it was when the log began.
            befores.setdefault(entry_id, old)
            afters[entry_id] = new
    pairs = ((befores[entry_id], new) for entry_id, new in afters.items())
    return LoggedChange(
        cursor, author, origin, [pair for pair in pairs if _state(pair[0]) != _state(pair[1])]
    )


def _state(entry: RemoteEntry | None) -> object:
    """What a version holds. Times are no part of it."""
    return entry and (entry.st_mode, None if stat.S_ISDIR(entry.st_mode) else entry.version)


def _contents(tables: Tables, names: set[str], cursor: Cursor) -> dict[str, bytes]:
    if not names:
        return {}
    with tables.transaction(ONE_SNAPSHOT):
        query = "SELECT content, position, sealed FROM {} WHERE slot = %s AND content = ANY(%s)"
        found = [tables.later(query.format(table), list(names)) for table in ("slotfs_pieces", "slotfs_log")]
        if not _continues(tables, cursor):
            raise remote.log_changed()
    pieces: dict[str, dict[int, bytes]] = defaultdict(dict)
    for name, position, sealed in (row for rows in found for row in rows):
        with contextlib.suppress(RemoteError):
            pieces[name][position] = tables.open_piece(name, position, sealed)
    return {
        name: b"".join(own[at] for at in takewhile(own.__contains__, count())) for name, own in pieces.items()
    }


def lock(tables: Tables, cursor: Cursor) -> int:
    """In a transaction, keep other writers out, and have all machines look anew. Returns the new sequence."""
    sequence, tally = tables.head(lock=True)
    if tally is None:
        raise remote.damaged()
    if not _continues(tables, cursor):
        raise remote.log_changed()
    advance(tables, sequence + 1, tally)
    return sequence + 1


def replace(cursor: Cursor, archive: bytes, tables: Tables) -> None:
    """Put `archive` in the place of all up to `cursor`, and tell every machine."""
    with tables.transaction():
        lock(tables, cursor)
        tables.later("DELETE FROM slotfs_log WHERE slot = %s AND number <= %s", cursor.number)
        add_archive(tables, archive)


def add_archive(tables: Tables, archive: bytes) -> None:
    for number, start in zip(count(-1, -1), range(0, len(archive), MIB), strict=False):
        sealed = tables.keys.seal(archive[start : start + MIB], b"archive %d" % number)
        tables.later("INSERT INTO slotfs_log (slot, number, sealed) VALUES (%s, %s, %b)", number, sealed)


def age(tables: Tables) -> float:
    """The seconds since the log began or was last rewritten."""
    query = "SELECT extract(epoch FROM now()) - time FROM slotfs_log WHERE slot = %s ORDER BY number LIMIT 1"
    return float(max(tables.rows(query), default=[0])[0])
