"""Putting a whole memory into the database: a local one, or one that is there under a new key. It blocks."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg

from backends.batches import in_batches
from backends.postgres import records, schema
from backends.postgres.connection import Connection, explained
from backends.postgres.entries import Copy
from backends.postgres.keys import Keys
from backends.postgres.tables import Span, Tables, Tally
from backends.postgres.transaction import ChangeOptions, Transaction, advance, create_slot, fill
from backends.postgres.versions import Versions, open_row, put_rows
from policy import remote
from policy.errors import SlotfsError
from policy.names import CORE_FILE
from policy.project_identity import Identity
from policy.remote import RemoteError
from policy.slots import SlotSpec


@contextlib.contextmanager
def connected(url: str) -> Iterator[Connection]:
    """Raises RemoteError."""
    try:
        with contextlib.closing(Connection(url)) as connection:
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
        is_old = not connection.has_versions and schema.needs_upgrade(connection)
        for table in () if is_old else schema.TABLES:
            connection.later(f"SELECT FROM {table} LIMIT 0")
        names = Tables(connection, keyring[0]).rows("SELECT key_name FROM slotfs_slots WHERE slot = %s")
        keys = next((keys for keys in keyring if (keys.name,) in names), None)
        tables = Tables(connection, keys or keyring[0])
        if not is_old:
            tables.head()
        elif keys is None:
            raise remote.wrong_key() if names else remote.absent()
        return tables.seen.may_write


def slots_in(url: str) -> set[bytes]:
    with connected(url) as connection:
        return (
            {slot for (slot,) in connection.rows("SELECT slot FROM slotfs_slots")}
            if connection.has_files
            else set()
        )


def project_in(url: str, keyring: Sequence[Keys]) -> Identity:
    """What `upload` was told of the memory's project."""
    with connected(url) as connection:
        settings = (
            records.read(records.SETTING, Tables(connection, keys))
            for keys in keyring
            if connection.has_versions
        )
        return next((Identity(*one["project"]) for one in settings if "project" in one), Identity())


def schema_of(url: str) -> str:
    with connected(url) as connection:
        query = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = 'slotfs_slots'::regclass"
        return str(connection.rows(query)[0][0])


def upload(
    url: str,
    keys: Keys,
    spec: SlotSpec,
    sharer: str,
    files: Sequence[Copy],
    add_history: Callable[[Versions], int] = lambda versions: 0,
    project: Sequence[str | None] = (),
) -> int:
    """Whole or not at all. It replaces only an upload of the same `sharer` that nobody has changed since.

    Returns what `add_history` does. `project` tells the memory's project from others of its name.
    """
    with connected(url) as connection:
        schema.create_tables(connection)
        tables = Tables(connection, keys)
        with tables.transaction():
            tables.later("SELECT FROM slotfs_slots WHERE slot = %s FOR UPDATE")
            earlier = tables.rows("SELECT max(sequence) FROM slotfs_changes WHERE slot = %s GROUP BY slot")
            if earlier != [(records.read(records.SHARER, tables).get(sharer),)] and not create_slot(tables):
                raise SlotfsError(
                    "The database has a memory of this address already, so nothing was changed."
                    " To use that one, run `slotfs join`."
                )
            for table in schema.TABLES[2:]:
                tables.later(f"DELETE FROM {table} WHERE slot = %s")
            transaction = Transaction(tables, ChangeOptions(spec))
            records.set_retention(tables, spec.rules.history_keep, sharer, transaction.versions.sequence)
            records.put(tables, records.SETTING, "project", project)
            versions = add_history(transaction.versions)
            fill(transaction, files)
    return versions


def rekey(keys: Keys, old: Tables) -> None:
    """Seal all of the slot anew, a few rows at a time, and whole or not at all."""
    new = Tables(old.connection, keys)
    with old.transaction():
        head, total, core = old.head(lock=True), 0, 0
        remainder = head.tally.total if head.tally else -1
        for rows in in_batches(_taken(old, "slotfs_entries", "id, sealed")):
            entries = [old.open_entry(*row) for row in rows]
            sealed = dict(zip((entry.path for entry in entries), new.put_entries(entries), strict=True))
            remainder ^= old.tally_of(row for _, row in rows)
            total ^= new.tally_of(sealed.values())
            core ^= new.tally_of(filter(None, [sealed.get(CORE_FILE)]))
        if remainder:
            raise remote.damaged()
        # What is damaged opens under neither key.
        for rows in in_batches(_taken(old, "slotfs_versions", "number, sealed")):
            put_rows(new, filter(None, (open_row(old, *row) for row in rows)))
        for kind, record in _taken(old, "slotfs_records", "kind, sealed"):
            with contextlib.suppress(RemoteError):
                records.put(new, kind, *old.open_json(record, kind))
        sizes = old.stream("SELECT content, position, length(sealed) FROM slotfs_pieces WHERE slot = %s")
        for rows in in_batches(sizes, lambda row: row[2]):
            spans = [Span(name, position, position + 1) for name, position, _ in rows]
            texts = zip(spans, old.texts(spans), strict=True)
            new.add_pieces((span.name, span.start, data) for span, data in texts if data is not None)
        advance(new, head.sequence, Tally(total, core))


def _taken(tables: Tables, table: str, columns: str) -> Iterator[tuple[Any, ...]]:
    """The slot's rows, which are deleted as soon as they have been asked for."""
    for count, row in enumerate(tables.stream(f"SELECT {columns} FROM {table} WHERE slot = %s")):
        if not count:
            tables.later(f"DELETE FROM {table} WHERE slot = %s")
        yield row
