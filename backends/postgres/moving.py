"""Putting a whole memory into the database: a local one, or one that is there under a new key. It blocks."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import psycopg

from backends.postgres import log, records, schema
from backends.postgres.connection import Connection, conninfo_of, explained
from backends.postgres.entries import Copy
from backends.postgres.keys import Keys
from backends.postgres.tables import Tables, Tally
from backends.postgres.transaction import advance, create_slot, fill
from policy import remote
from policy.errors import SlotfsError

_TABLES = ("slotfs_entries", "slotfs_pieces", "slotfs_records", "slotfs_log")  # Triggers add to the last.
_SHARER = "sharer"


@contextlib.contextmanager
def connected(url: str) -> Iterator[Connection]:
    """Raises RemoteError."""
    try:
        with contextlib.closing(Connection(conninfo_of(url))) as connection:
            connection.set_up()
            yield connection
    except psycopg.Error as error:
        raise explained(error) from None


def test(url: str, keyring: Sequence[Keys]) -> bool:
    """Read the slot as a mount would, and change nothing. Returns whether the role may write."""
    with connected(url) as connection:
        if not connection.has_files:
            # They may be in a schema that the role may not use, or does not search.
            is_hidden = connection.rows("SELECT FROM pg_class WHERE relname = 'slotfs_format'")
            raise remote.not_allowed("they are out of the role's sight") if is_hidden else remote.absent()
        for table in _TABLES if connection.has_log else _TABLES[:2]:
            connection.later(f"SELECT FROM {table} LIMIT 0")
        names = Tables(connection, keyring[0]).rows("SELECT key_name FROM slotfs_slots WHERE slot = %s")
        tables = Tables(connection, next((keys for keys in keyring if (keys.name,) in names), keyring[0]))
        tables.head()
        return tables.seen.may_write


def slots_in(url: str) -> set[bytes]:
    with connected(url) as connection:
        return (
            {slot for (slot,) in connection.rows("SELECT slot FROM slotfs_slots")}
            if connection.has_files
            else set()
        )


def schema_of(url: str) -> str:
    with connected(url) as connection:
        query = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = 'slotfs_slots'::regclass"
        return str(connection.rows(query)[0][0])


def upload(url: str, keys: Keys, sharer: str, files: Sequence[Copy], archive: bytes) -> None:
    """Whole or not at all. It replaces only an upload of the same `sharer` that nobody has changed since."""
    with connected(url) as connection:
        schema.create_tables(connection)
        if not connection.has_log:
            raise remote.no_log()
        tables = Tables(connection, keys)
        with tables.transaction():
            earlier = tables.rows("SELECT sequence FROM slotfs_slots WHERE slot = %s FOR UPDATE")
            if earlier != [(records.read(_SHARER, tables).get(sharer),)] and not create_slot(tables, []):
                raise SlotfsError(
                    "The database has a memory of this address already, so nothing was changed."
                    " To use that one, run `slotfs join`."
                )
            sequence, _ = tables.head()
            _replace(tables, sequence, files, archive, {_SHARER: {sharer: sequence + 1}})


def was_shared_by(sharer: str, tables: Tables) -> bool:
    return sharer in records.read(_SHARER, tables)


def rekey(new: Keys, cursor: log.Cursor, archive: bytes, tables: Tables) -> None:
    """Seal all of the slot anew, whole or not at all. `archive` has to hold all of its log."""
    tables = Tables(tables.connection, tables.keys)  # What it sees midway may never be committed.
    with tables.transaction():
        sequence = log.lock(tables, cursor)
        if tables.rows("SELECT FROM slotfs_log WHERE slot = %s AND number > %s LIMIT 1", cursor.number):
            raise remote.log_changed()
        whole = tables.snapshot(tables.head(), tables.sealed_entries(None), None, {}, lambda entry: True)
        if whole.is_partial or whole.unreadable:
            raise remote.damaged()
        files = [Copy(entry, whole.contents[path]) for path, entry in whole.entries.items() if entry]
        kept = {kind: records.read(kind, tables) for kind in records.KINDS}
        tables.connection.later("UPDATE slotfs_slots SET key_name = %s WHERE slot = %s", [new.name, new.slot])
        _replace(Tables(tables.connection, new), sequence, files, archive, kept)


def _replace(
    tables: Tables,
    sequence: int,
    files: Sequence[Copy],
    archive: bytes,
    kept: Mapping[str, Mapping[str, object]],
) -> None:
    tables = Tables(tables.connection, tables.keys)  # It would take the emptied log for a restored one.
    for table in _TABLES:
        tables.later(f"DELETE FROM {table} WHERE slot = %s")
    advance(tables, sequence, Tally())
    log.add_archive(tables, archive)
    fill(tables, files)
    for kind, values in kept.items():
        for name, value in values.items():
            records.put(tables, kind, name, value)
