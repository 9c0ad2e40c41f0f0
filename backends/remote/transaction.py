"""One change of a slot in the database. Writers take turns, across machines too."""

import secrets
import stat
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from backends.remote.entries import Entry, Snapshot, folder_of, new_entry
from backends.remote.tables import Tables, Tally, channel_of, lock_key, write_notice
from policy import remote
from policy.names import CORE_FILE
from policy.remote import RemoteError

_T = TypeVar("_T")


class Transaction:
    def __init__(self, tables: Tables, leased: Collection[str] = ()) -> None:
        """`leased` are the paths whose leases this machine holds."""
        self._leased = leased
        self.tables = tables
        self._sequence, self._tally = tables.head(lock=True)
        self._found: dict[str, Entry | None] = {}
        self._shares: dict[str, int] = {}
        self._written: dict[str, Entry | None] = {}
        self._contents: dict[str, bytes] = {}

    def fetch(self, *paths: str) -> None:
        """Ahead of `get`, to do with one query."""
        if missing := [path for path in paths if path not in self._found]:
            rows = self.tables.sealed_entries(missing)
            self._take_in(rows)
            self._found |= dict.fromkeys(set(missing) - self._found.keys())

    def _take_in(self, rows: Mapping[bytes, bytes]) -> list[Entry]:
        entries = [self.tables.open_entry(*row) for row in rows.items()]
        for entry, sealed in zip(entries, rows.values(), strict=True):
            self._found[entry.path], self._shares[entry.path] = entry, self.tables.share_of(sealed)
        return entries

    def get(self, path: str) -> Entry | None:
        self.fetch(path)
        return self._written.get(path, self._found[path])

    def below(self, folder: str) -> list[Entry]:
        """As it was when the transaction began."""
        query = "SELECT id, sealed FROM slotfs_entries WHERE slot = %s AND parent = ANY(%s)"
        entries: list[Entry] = []
        level = {folder}
        while level:
            found = self._take_in(dict(self.tables.rows(query, [self.tables.id_of(path) for path in level])))
            if any(folder_of(entry.path) not in level or not entry.path for entry in found):
                raise remote.damaged()
            entries += found
            level = {entry.path for entry in found if stat.S_ISDIR(entry.st_mode)}
        return entries

    def refuse_leased(self, *paths: str) -> None:
        """Raise if another machine is rewriting one of them. Nor can one begin to, until this has ended."""
        keys = {lock_key(self.tables.keys, path): path for path in paths if path not in self._leased}
        # Locks are few, so a large folder has only the held ones tried, and the rest left to their versions.
        query = """SELECT key FROM unnest(%s::bigint[]) AS key
            WHERE CASE WHEN %s OR key IN (
                SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory')
            THEN NOT pg_try_advisory_xact_lock(key) END"""
        for (key,) in self.tables.db.execute(query, [list(keys), len(keys) == 1]).fetchall() if keys else ():
            raise remote.being_rewritten(keys[key])

    def put(self, entry: Entry) -> Entry:
        self._written[entry.path] = entry
        return entry

    def delete(self, path: str) -> None:
        self._written[path] = None

    def write(self, entry: Entry, data: bytes, kept: int = 0) -> Entry:
        """Give a file `data`, of which its present content is the first `kept` bytes."""
        if not kept:
            entry = entry._replace(content=secrets.token_hex(16), pieces=0)
        if len(data) > kept:
            self.tables.add_piece(entry.content, entry.pieces, data[kept:])
            entry = entry._replace(pieces=entry.pieces + 1)
        self._contents[entry.path] = data
        return self.put(entry._replace(st_size=len(data)))

    def as_found(self) -> Snapshot:
        return Snapshot(self._sequence, self._found, {})

    def finish(self, origin: str) -> Snapshot:
        if self._tally is None:
            raise remote.damaged()
        self.fetch(*self._written)
        tables, (total, core) = self.tables, self._tally
        slot, entries = tables.keys.slot, [entry for entry in self._written.values() if entry]
        sealed = [tables.seal_entry(entry) for entry in entries]
        for path in self._written:
            total ^= self._shares.get(path, 0)
        if CORE_FILE in self._written:
            core = tables.tally_of(
                row for row, entry in zip(sealed, entries, strict=True) if entry.path == CORE_FILE
            )
        before = {entry.content for path in self._written if (entry := self._found[path])}
        tables.db.execute(
            """WITH gone AS (DELETE FROM slotfs_entries WHERE slot = %(slot)s AND id = ANY(%(gone)s)),
            unused AS (DELETE FROM slotfs_pieces WHERE slot = %(slot)s AND content = ANY(%(unused)s))
            INSERT INTO slotfs_entries
            SELECT %(slot)s, * FROM unnest(%(ids)s::bytea[], %(parents)s::bytea[], %(sealed)s::bytea[])
            ON CONFLICT (slot, id) DO UPDATE SET sealed = excluded.sealed""",
            {
                "slot": slot,
                "gone": [tables.id_of(path) for path, entry in self._written.items() if entry is None],
                "unused": list(before - {entry.content for entry in entries}),
                "ids": [tables.id_of(entry.path) for entry in entries],
                "parents": [tables.id_of(folder_of(entry.path)) if entry.path else b"" for entry in entries],
                "sealed": sealed,
            },
        )
        notice = write_notice(tables.keys, origin, self._written)
        _advance(tables, self._sequence + 1, Tally(total ^ tables.tally_of(sealed), core), notice)
        return Snapshot(self._sequence + 1, self._found | self._written, self._contents)


def _advance(tables: Tables, sequence: int, tally: Tally, notice: str) -> None:
    tables.db.execute(
        "UPDATE slotfs_slots SET sequence = %s, tally = %s WHERE slot = %s RETURNING pg_notify(%s, %s)",
        [sequence, tables.seal_tally(tally, sequence), tables.keys.slot, channel_of(tables.keys), notice],
    )


def transact(
    tables: Tables, origin: str, work: Callable[[Transaction], _T], leased: Collection[str]
) -> tuple[Snapshot, _T | OSError]:
    """If `work` refuses, nothing changes; what it saw is worth keeping all the same."""
    transaction = None
    try:
        with tables.transaction():
            transaction = Transaction(tables, leased)
            result = work(transaction)
            return transaction.finish(origin), result
    except OSError as refusal:
        if transaction is None:
            raise
        return transaction.as_found(), refusal


def ensure_slot(tables: Tables, starters: Mapping[str, bytes | None]) -> None:
    """`starters` are a new slot's files, and with None its folders. Raises RemoteError for a wrong key."""
    keys = tables.keys
    with tables.transaction():
        query = "INSERT INTO slotfs_slots VALUES (%s, %s, 0, %s) ON CONFLICT DO NOTHING RETURNING 1"
        # If entries outlived the slot's row, they stay, and the tally tells.
        is_new = tables.rows(query, keys.name, tables.seal_tally(Tally(), 0))
        rows = tables.sealed_entries(None) if is_new else {}
        if rows and not tables.intact(rows):
            raise remote.wrong_key()
        if not is_new or rows:
            tables.head()
            return
        transaction = Transaction(tables)
        for path, data in {"": None, **starters}.items():
            if data is None:
                transaction.put(new_entry(path, stat.S_IFDIR | 0o755))
            else:
                transaction.write(new_entry(path, stat.S_IFREG | 0o644), data)
        transaction.finish("")


def salvage(tables: Tables, *, dry_run: bool) -> tuple[int, list[str]]:
    """Drop what cannot be read, and accept the rest as the whole. Returns how many entries had no readable
    name, and the files that had no readable content."""
    with tables.transaction(roll_back=dry_run):
        sequence, _ = tables.head(lock=True)
        rows = tables.sealed_entries(None)
        entries = tables.intact(rows)
        nameless = len(rows) - len(entries)
        unreadable = sorted(path for path, entry in entries.items() if not _has_content(tables, entry))
        for path in unreadable:
            del entries[path]
        for path in ["", *map(folder_of, entries)]:
            while path not in entries:
                entries[path] = new_entry(path, stat.S_IFDIR | 0o755)
                path = folder_of(path)
        tables.rows("DELETE FROM slotfs_entries WHERE slot = %s RETURNING 1")
        used = [entry.content for entry in entries.values()]
        tables.rows("DELETE FROM slotfs_pieces WHERE slot = %s AND content <> ALL(%s) RETURNING 1", used)
        _advance(tables, sequence, Tally(), "")
        transaction = Transaction(tables)
        for entry in entries.values():
            transaction.put(entry)
        transaction.finish("")
    return nameless, unreadable


def _has_content(tables: Tables, entry: Entry) -> bool:
    try:
        tables.content(entry)
    except RemoteError:
        return False
    return True
