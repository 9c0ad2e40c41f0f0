"""One change of a slot in the database. Writers take turns, across machines too."""

import secrets
import stat
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from backends.batches import in_batches
from backends.postgres import records
from backends.postgres.entries import Copy, RemoteEntry, Snapshot, folder_of, new_entry
from backends.postgres.tables import Tables, Tally, channel_of, lock_key, write_notice
from backends.postgres.versions import EntryRecorder, Versions
from policy import remote
from policy.callers import NOBODY, Author
from policy.names import CORE_FILE, PROPOSE_PATH
from policy.slots import SlotSpec

_T = TypeVar("_T")


class ChangeOptions(NamedTuple):
    """What a transaction is told beforehand."""

    spec: SlotSpec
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
        self._pieces: list[tuple[str, int, bytes]] = []
        head, rows = tables.head_later(lock=True), tables.entries_later(options.paths)
        self.record_updates = [records.update_later(tables, one) for one in options.updates]
        self.versions = Versions(tables)
        take_heads = self.versions.fetch_later(options.paths[:1])
        self._sequence, self._tally, self.mark, self.versions.now = head()
        self.versions.sequence = self._sequence + 1
        self._take_in(dict(rows))
        take_heads()
        self.has_news = any(one.kind in (records.PROPOSAL, records.REDACTION) for one in options.updates)
        """Whether other machines have to look at the proposals and the redactions."""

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
            self._pieces.append((entry.content, entry.pieces, data[kept:]))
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
        tables, versions, options, (total, core) = self.tables, self.versions, self._options, self._tally
        tables.add_pieces(self._pieces)
        recorder = EntryRecorder(options.spec.address, options.author, versions.now, options.origin)
        recorder.change(versions, ((self._found[p], new) for p, new in self._written.items()), self._contents)
        if gone := [tables.id_of(path) for path, entry in self._written.items() if entry is None]:
            tables.later("DELETE FROM slotfs_entries WHERE slot = %s AND id = ANY(%s)", gone)
        entries = [entry for entry in self._written.values() if entry]
        sealed = dict(zip((one.path for one in entries), tables.put_entries(entries), strict=True))
        for path in self._written:
            total ^= self._shares.get(path, 0)
        if CORE_FILE in self._written:
            core = tables.tally_of(filter(None, [sealed.get(CORE_FILE)]))
        versions.unused.update(entry.content for path in self._written if (entry := self._found[path]))
        versions.unused.difference_update(entry.content for entry in entries)
        versions.finish()
        has_news = self.has_news or versions.cause is not None
        notice = write_notice(tables.keys, sender, [*self._written, *[PROPOSE_PATH] * has_news])
        advance(tables, versions.sequence, Tally(total ^ tables.tally_of(sealed.values()), core), notice)
        return Snapshot(versions.sequence, self._found | self._written, self._contents)

    def finish_filling(self) -> None:
        """`finish`, for a slot that had no entries. The folders that the new ones need are added."""
        self._tally = Tally()
        for path in ["", *map(folder_of, self._written)]:
            while path not in self._written:
                self.put(new_entry(path, stat.S_IFDIR | 0o755))
                path = folder_of(path)
        self.finish()


def advance(tables: Tables, sequence: int, tally: Tally, notice: str = "") -> None:
    query = """UPDATE slotfs_slots SET key_name = %s, sequence = %s, tally = %s WHERE slot = %s
        RETURNING pg_notify(%s, %s)"""
    keys, sealed = tables.keys, tables.seal_tally(tally, sequence)
    tables.connection.later(query, [keys.name, sequence, sealed, keys.slot, channel_of(keys), notice])


def transact(
    tables: Tables, sender: str, work: Callable[[Transaction], _T], options: ChangeOptions
) -> tuple[Snapshot, _T | OSError]:
    """If `work` refuses, nothing changes; what it saw is worth keeping all the same."""
    transaction = None
    try:
        with tables.transaction():
            transaction = Transaction(tables, options)
            if transaction.mark is None:  # The next connection migrates it.
                raise remote.unreachable("the memory's history has yet to be upgraded")
            for update in transaction.record_updates:
                update()
            result = work(transaction)
            snapshot = transaction.finish(sender)
    except OSError as refusal:
        if transaction is None or transaction.mark is None:
            raise
        return transaction.as_found(), refusal
    tables.note(snapshot.sequence, (snapshot.sequence, transaction.versions.now))
    return snapshot, result


def create_slot(tables: Tables) -> bool:
    """In a transaction, make the slot's row. Returns whether it is new and empty."""
    query = "INSERT INTO slotfs_slots VALUES (%s, %s, 0, %s) ON CONFLICT DO NOTHING RETURNING 1"
    # If entries outlived the slot's row, they stay, and the tally tells.
    is_new = tables.rows(query, tables.keys.name, tables.seal_tally(Tally(), 0))
    rows = tables.sealed_entries(None) if is_new else {}
    if rows and not tables.intact(rows):
        raise remote.wrong_key()
    return bool(is_new and not rows)


def fill(transaction: Transaction, files: Iterable[Copy]) -> None:
    """Give an empty slot its files."""
    for entry, data in files:
        if stat.S_ISREG(entry.st_mode):
            transaction.write(entry, data)
        else:
            transaction.put(entry)
    transaction.finish_filling()


def salvage(spec: SlotSpec, tables: Tables, *, dry_run: bool) -> tuple[int, list[str]]:
    """Drop what cannot be read, and accept the rest as the whole. Returns how many entries had no readable
    name, and the files that had no readable content."""
    tables = Tables(tables.connection, tables.keys)  # It trusts the rows, whatever has been seen before.
    with tables.transaction(roll_back=dry_run):
        transaction = Transaction(tables, ChangeOptions(spec))
        if tables.seen.has_row_security:  # What it hides would pass for damaged.
            raise remote.row_security()
        rows = tables.sealed_entries(None)
        entries, unreadable = tables.intact(rows), list[str]()
        nameless = len(rows) - len(entries)
        for batch in in_batches(list(entries.values()), lambda entry: entry.st_size):
            texts = tables.contents([(entry, None) for entry in batch])
            unreadable += (entry.path for entry, text in zip(batch, texts, strict=True) if text is None)
        for path in unreadable:
            del entries[path]
            EntryRecorder(spec.address, NOBODY, transaction.versions.now).absence(transaction.versions, path)
        tables.later("DELETE FROM slotfs_entries WHERE slot = %s")
        names = tables.rows("SELECT DISTINCT content FROM slotfs_pieces WHERE slot = %s")
        transaction.versions.unused.update(name for (name,) in names)
        for entry in entries.values():
            transaction.put(entry)
        transaction.finish_filling()
    return nameless, sorted(unreadable)
