"""One change of a slot in the database. Writers take turns, across machines too."""

import secrets
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

from backends.postgres import records
from backends.postgres.entries import Copy, RemoteEntry, Snapshot, folder_of, new_entry
from backends.postgres.tables import Tables, Tally, channel_of, lock_key, write_notice
from policy import remote
from policy.callers import NOBODY, Author
from policy.names import CORE_FILE, PROPOSE_PATH
from policy.remote import RemoteError

_T = TypeVar("_T")


class ChangeOptions(NamedTuple):
    """What a transaction is told beforehand."""

    author: Author = NOBODY
    origin: str | None = None
    """The person and the machine."""
    paths: Sequence[str] = ()
    """Fetched with its first round trip."""
    leased: Collection[str] = ()
    """The paths whose leases this machine holds."""
    updates: Sequence[records.Update] = ()
    """Made with the change. One that raises prevents it."""


class Transaction:
    def __init__(self, tables: Tables, options: ChangeOptions) -> None:
        self.tables, self._options = tables, options
        self._found: dict[str, RemoteEntry | None] = dict.fromkeys(options.paths)
        self._shares: dict[str, int] = {}
        self._written: dict[str, RemoteEntry | None] = {}
        self._contents: dict[str, bytes] = {}
        head, rows = tables.head_later(lock=True), tables.entries_later(options.paths)
        self._updates = [records.update_later(tables, one) for one in options.updates if tables.seen.has_log]
        self._sequence, self._tally = head()
        self._take_in(dict(rows))
        self.changes_inbox = any(update.kind == records.PROPOSAL for update in options.updates)

    def update_records(self) -> None:
        for update in self._updates:
            update()

    def fetch(self, *paths: str) -> None:
        """Ahead of `get`, to do with one query."""
        if missing := [path for path in paths if path not in self._found]:
            rows = self.tables.sealed_entries(missing)
            self._take_in(rows)
            self._found |= dict.fromkeys(set(missing) - self._found.keys())

    def _take_in(self, rows: Mapping[bytes, bytes]) -> list[RemoteEntry]:
        entries = [self.tables.open_entry(*row) for row in rows.items()]
        for entry, sealed in zip(entries, rows.values(), strict=True):
            self._found[entry.path], self._shares[entry.path] = entry, self.tables.share_of(sealed)
        return entries

    def get(self, path: str) -> RemoteEntry | None:
        self.fetch(path)
        return self._written.get(path, self._found[path])

    def below(self, folder: str) -> list[RemoteEntry]:
        """As it was when the transaction began."""
        query = "SELECT id, sealed FROM slotfs_entries WHERE slot = %s AND parent = ANY(%s)"
        entries: list[RemoteEntry] = []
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
        keys = {lock_key(self.tables.keys, path): path for path in paths if path not in self._options.leased}
        # Locks are few, so a large folder has only the held ones tried, and the rest left to their versions.
        query = """SELECT key FROM unnest(%s::bigint[]) AS key
            WHERE CASE WHEN %s OR key IN (
                SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory')
            THEN NOT pg_try_advisory_xact_lock(key) END"""
        for (key,) in self.tables.connection.rows(query, [list(keys), len(keys) == 1]) if keys else ():
            raise remote.being_rewritten(keys[key])

    def put(self, entry: RemoteEntry) -> RemoteEntry:
        self._written[entry.path] = entry
        return entry

    def delete(self, path: str) -> None:
        self._written[path] = None

    def write(self, entry: RemoteEntry, data: bytes, kept: int = 0) -> RemoteEntry:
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

    def finish(self, sender: str = "") -> Snapshot:
        """Queue the rest of the change. `sender` is the session that need not be told of it."""
        if self._tally is None:
            raise remote.damaged()
        self.fetch(*self._written)
        tables, (total, core) = self.tables, self._tally
        entries = [entry for entry in self._written.values() if entry]
        sealed = [tables.seal_entry(entry) for entry in entries]
        for path in self._written:
            total ^= self._shares.get(path, 0)
        if CORE_FILE in self._written:
            core = tables.tally_of(
                row for row, entry in zip(sealed, entries, strict=True) if entry.path == CORE_FILE
            )
        before = {entry.content for path in self._written if (entry := self._found[path])}
        if gone := [tables.id_of(path) for path, entry in self._written.items() if entry is None]:
            tables.later("DELETE FROM slotfs_entries WHERE slot = %s AND id = ANY(%s)", gone)
        if unused := before - {"", *(entry.content for entry in entries)}:
            tables.later("DELETE FROM slotfs_pieces WHERE slot = %s AND content = ANY(%s)", list(unused))
        tables.later(
            """INSERT INTO slotfs_entries SELECT %s, * FROM unnest(%s::bytea[], %s::bytea[], %s::bytea[])
            ON CONFLICT (slot, id) DO UPDATE SET sealed = excluded.sealed""",
            [tables.id_of(entry.path) for entry in entries],
            [tables.id_of(folder_of(entry.path)) if entry.path else b"" for entry in entries],
            sealed,
        )
        if self._written and tables.seen.has_log:
            author = tables.seal_json([self._options.author, self._options.origin], "author")
            tables.later("INSERT INTO slotfs_log (slot, sealed) VALUES (%s, %s)", author)
        notice = write_notice(tables.keys, sender, [*self._written, *[PROPOSE_PATH] * self.changes_inbox])
        advance(tables, self._sequence + 1, Tally(total ^ tables.tally_of(sealed), core), notice)
        return Snapshot(self._sequence + 1, self._found | self._written, self._contents)


def advance(tables: Tables, sequence: int, tally: Tally, notice: str = "") -> None:
    tables.connection.later(
        "UPDATE slotfs_slots SET sequence = %s, tally = %s WHERE slot = %s RETURNING pg_notify(%s, %s)",
        [sequence, tables.seal_tally(tally, sequence), tables.keys.slot, channel_of(tables.keys), notice],
    )


def transact(
    tables: Tables, sender: str, work: Callable[[Transaction], _T], options: ChangeOptions
) -> tuple[Snapshot, _T | OSError]:
    """If `work` refuses, nothing changes; what it saw is worth keeping all the same."""
    transaction = None
    try:
        with tables.transaction():
            transaction = Transaction(tables, options)
            transaction.update_records()
            result = work(transaction)
            snapshot, marks = transaction.finish(sender), tables.marks_later()
    except OSError as refusal:
        if transaction is None:
            raise
        return transaction.as_found(), refusal
    tables.note(snapshot.sequence, marks)
    return snapshot, result


def create_slot(tables: Tables, files: Sequence[Copy]) -> bool:
    """In a transaction, make the slot. Returns False if it exists."""
    query = "INSERT INTO slotfs_slots VALUES (%s, %s, 0, %s) ON CONFLICT DO NOTHING RETURNING 1"
    # If entries outlived the slot's row, they stay, and the tally tells.
    is_new = tables.rows(query, tables.keys.name, tables.seal_tally(Tally(), 0))
    rows = tables.sealed_entries(None) if is_new else {}
    if rows and not tables.intact(rows):
        raise remote.wrong_key()
    if is_new and not rows:
        fill(tables, files)
    return bool(is_new and not rows)


def fill(tables: Tables, files: Sequence[Copy]) -> None:
    """In a transaction, give an empty slot its files."""
    transaction = Transaction(tables, ChangeOptions())
    transaction.put(new_entry("", stat.S_IFDIR | 0o755))
    for entry, data in files:
        if stat.S_ISREG(entry.st_mode):
            transaction.write(entry, data)
        else:
            transaction.put(entry)
    transaction.finish()


def salvage(tables: Tables, *, dry_run: bool) -> tuple[int, list[str]]:
    """Drop what cannot be read, and accept the rest as the whole. Returns how many entries had no readable
    name, and the files that had no readable content."""
    tables = Tables(tables.connection, tables.keys)  # What it sees midway may never be committed.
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
        tables.later("DELETE FROM slotfs_entries WHERE slot = %s")
        used = [entry.content for entry in entries.values()]
        tables.later("DELETE FROM slotfs_pieces WHERE slot = %s AND content <> ALL(%s)", used)
        advance(tables, sequence, Tally())
        transaction = Transaction(tables, ChangeOptions())
        for entry in entries.values():
            transaction.put(entry)
        transaction.finish()
    return nameless, unreadable


def _has_content(tables: Tables, entry: RemoteEntry) -> bool:
    try:
        tables.content(entry)
    except RemoteError:
        return False
    return True
