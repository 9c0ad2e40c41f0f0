"""The history database: when it commits and reaches the disk."""

import contextlib
import errno
import logging
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

import trio

from backends.anchor import closing, sync_folder
from backends.background import Worker
from backends.ciphers import Ciphers
from backends.locks import Backlog, QuickLock
from fsmount.history import schema
from fsmount.history.pieces import Pieces
from policy.addresses import Address, SlotPath

log = logging.getLogger(__name__)
_T = TypeVar("_T")

_REMEDIES = {
    sqlite3.SQLITE_FULL: "Free some room",
    **dict.fromkeys(
        (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB), "It is damaged: unmount, and move it aside"
    ),
}
# What has been recorded while the copy was being made.
_CATCH_UP = """
BEGIN;
INSERT INTO copy.contents SELECT * FROM main.contents
    WHERE id > (SELECT coalesce(max(id), 0) FROM copy.contents);
INSERT INTO copy.versions SELECT * FROM main.versions
    WHERE id > (SELECT coalesce(max(id), 0) FROM copy.versions);
REPLACE INTO copy.versions SELECT * FROM main.versions WHERE large NOT NULL; -- A stamp may have changed.
DELETE FROM copy.versions WHERE id NOT IN (SELECT id FROM main.versions);
REPLACE INTO copy.large_contents SELECT * FROM main.large_contents;
INSERT OR IGNORE INTO copy.readers SELECT * FROM main.readers
    WHERE time >= (SELECT coalesce(max(time), 0) FROM copy.readers);
DELETE FROM copy.sqlite_sequence;
INSERT INTO copy.sqlite_sequence SELECT * FROM main.sqlite_sequence;
COMMIT;
"""
_COMMIT_DELAY = 0.1
_SYNC_DELAY = 1.0
_LONG_LOG_BYTES = 4 << 20
_RESERVE_BYTES = 1 << 30
_MOST_READERS = 4
_MOST_DEFERRED = 64  # A batch holds up the event loop for about a millisecond.


class HistoryError(OSError):
    """The database cannot be read or written."""


class Database(sqlite3.Connection):
    ciphers: Ciphers


Work = Callable[[Database], object]


class CatchUp(Protocol):
    def __call__(self, slot: Address | None = None, *, trusts_notices: bool = False) -> Awaitable[None]:
        """Take in what other machines have done to a remote memory, or to all. Call it before a query."""


class History:
    """Gathers work in one transaction, which is committed shortly afterwards, or at once by whoever is
    about to destroy something. A commit outlives the process; the disk is synced a second later.

    One connection writes, and all slots wait for it, so each turn at it is short. It alone makes checkpoints:
    before SQLite 3.51.3, one beside another connection's commit can corrupt the log.
    """

    def __init__(self, path: Path, ciphers: Ciphers, backlog: Backlog) -> None:
        self.path = path
        self._ciphers = ciphers
        self.epoch = 0
        """Goes up whenever rows may have vanished. What a caller noted in an earlier epoch is void."""
        self.committed = 0
        """Versions up to this id outlive the process."""
        self.deferred: dict[SlotPath, Work] = {}
        """Done in one batch, in this order, before any other work."""
        self.catch_up: CatchUp = lambda slot=None, *, trusts_notices=False: trio.lowlevel.checkpoint()
        self.problem: str | None = None
        self._is_heavy = True
        """Whether the next commit has much to write, or starts the log over, which syncs the disk."""
        self._lock = QuickLock(backlog)
        self._committer = Worker[None](self._commit_soon, quiet=_COMMIT_DELAY, longest=_COMMIT_DELAY)
        self._syncer = Worker[None](self._sync, quiet=_SYNC_DELAY, longest=_SYNC_DELAY)
        self._readers = trio.Semaphore(_MOST_READERS)
        self.deleting = trio.Lock()
        """Held through all the steps of work that takes rows out or changes them."""
        # It is named so that whoever moves `history.db*` aside takes it along.
        self.pieces = Pieces(path.with_name(f"{path.name}-large"))
        self.changing_pieces = trio.Lock()
        """Held until the database agrees with the pieces again."""
        self._copy = path.with_name(f"{path.name}.new")
        with contextlib.suppress(OSError):  # It is a leftover, and `purge` writes over it.
            self._copy.unlink()
        self._connection: Database | None = None
        with contextlib.suppress(HistoryError):
            self._guarded(lambda connection: None)

    async def run(self, work: Callable[[Database], _T], *, slow: bool = False) -> _T:
        """`slow` work goes to a thread. Raises HistoryError, and then the open transaction is lost."""
        async with self._lock:
            self._is_heavy |= slow
            try:
                return await trio.to_thread.run_sync(self._guarded, work) if slow else self._guarded(work)
            finally:
                if not self._committer.marked and self._connection and self._connection.in_transaction:
                    self._committer.mark([None])

    def defer(self, place: SlotPath, work: Work, replacing: Work | None = None) -> bool:
        """Put off short work on one path until the next batch. If this returns False, `run` it instead."""
        is_busy = self._lock.is_held or len(self.deferred) >= _MOST_DEFERRED
        # A remote memory's key may be gone by the time of the batch.
        if is_busy or self._ciphers[place.slot].encrypts or self.deferred.get(place) is not replacing:
            return False
        self.deferred.pop(place, None)
        self.deferred[place] = work
        if not self._committer.marked:
            self._committer.mark([None])
        return True

    def has_room(self) -> bool:
        """Whether the disk has room to spare for versions of outside changes."""
        disk = shutil.disk_usage(self.path.parent)
        return disk.free > min(disk.total // 20, _RESERVE_BYTES)

    async def commit(self) -> None:
        await self.run(self._commit, slow=self._is_heavy)
        self._is_heavy = False
        self._syncer.mark([None])

    def _commit(self, connection: Database) -> None:
        connection.commit()
        self.committed = connection.execute("SELECT max(id) FROM versions").fetchone()[0] or 0
        self.problem = None

    async def read(self, work: Callable[[Database], _T]) -> _T:
        """Run a query that may take long. It sees history as it is now, and keeps no writer waiting."""
        async with self.reader() as db:
            return await trio.to_thread.run_sync(work, db)

    @contextlib.asynccontextmanager
    async def reader(self) -> AsyncIterator[Database]:
        """A connection for `read`, or for other work in a thread."""
        if self.deferred or self._lock.is_held or not self._connection or self._connection.in_transaction:
            await self.commit()
        async with self._readers:
            with self._reporting():
                db = sqlite3.connect(self.path, factory=Database, check_same_thread=False)
                with contextlib.closing(db):
                    db.ciphers = self._ciphers
                    yield db

    async def rewrite(self, work: Callable[[Database], _T]) -> _T:
        """Run work that removes or changes stored contents, in a transaction of its own."""

        def committed(connection: Database) -> _T:
            self._commit(connection)
            self.epoch += 1
            result = work(connection)
            self._commit(connection)
            return result

        async with self.deleting:  # Or the copy of a `purge` would lack the change.
            return await self.run(committed, slow=True)

    async def purge(self) -> None:
        """Leave no trace of deleted rows: put a copy in the database's place. Hold `deleting`."""
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._copy.unlink, missing_ok=True)
            await self.read(self._write_copy)
            for _ in range(_MOST_READERS):
                await self._readers.acquire()
                cleanup.callback(self._readers.release)
            old = await self.run(self._swap, slow=True)
        await trio.to_thread.run_sync(os.close, old)  # This frees its blocks.

    def _write_copy(self, reader: Database) -> None:
        with closing(os.open(self._copy, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600)) as file:
            reader.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(self._copy),))
            os.fsync(file)

    def _swap(self, connection: Database) -> int:
        """Put the copy in the database's place. Returns a descriptor of the old file."""
        self._commit(connection)
        connection.execute("ATTACH CAST(? AS TEXT) AS copy", (os.fsencode(self._copy),))
        connection.executescript(_CATCH_UP)
        self._disconnect()
        if os.path.exists(f"{self.path}-wal"):
            raise sqlite3.OperationalError("another program has it open, so it cannot be replaced")
        old = os.open(self.path, os.O_PATH)
        self._copy.replace(self.path)
        sync_folder(self.path.parent)
        self._guarded(self._commit)
        return old

    async def _commit_soon(self, _: object) -> None:
        with contextlib.suppress(HistoryError):
            await self.commit()

    async def _sync(self, _: object) -> None:
        with contextlib.suppress(OSError):  # The next commit syncs again.
            if await trio.to_thread.run_sync(self._sync_log) > _LONG_LOG_BYTES:
                await self.run(self._checkpoint, slow=True)

    def _sync_log(self) -> int:
        """Write the write-ahead log to the disk. Returns the log's size."""
        with closing(os.open(f"{self.path}-wal", os.O_RDONLY)) as file:
            os.fdatasync(file)
            return os.fstat(file).st_size

    def _checkpoint(self, connection: Database) -> None:
        self._commit(connection)
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        if self._connection is not None:
            with contextlib.suppress(HistoryError):
                self._guarded(self._commit)
        self._disconnect()

    def _guarded(self, work: Callable[[Database], _T]) -> _T:
        batch, self.deferred = self.deferred, {}
        try:
            if self._connection is None:
                self._connection = _connect(self.path)
                self._connection.ciphers = self._ciphers
            for place, deferred in batch.items():
                if not self._ciphers[place.slot].encrypts:  # Or a remote memory has taken its address.
                    deferred(self._connection)
            return work(self._connection)
        except sqlite3.Error:
            self._disconnect()
            self.epoch += 1
            with self._reporting():
                raise

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # Without an extended code's detail.
            full, remedy = code == sqlite3.SQLITE_FULL, _REMEDIES.get(code, "Mend that, and try again")
            problem = f"History cannot use {self.path}: {error}. {remedy}"
            if problem != self.problem:
                log.error("%s", problem)
            self.problem = problem
            raise HistoryError(errno.ENOSPC if full else errno.EIO, problem) from None

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _connect(path: Path) -> Database:
    with contextlib.suppress(OSError):  # It exists, or SQLite will say what is wrong.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    connection = sqlite3.connect(path, timeout=1, check_same_thread=False, factory=Database)
    try:
        # Automatic checkpoints are off because they would sync the disk on the event loop.
        connection.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_LONG_LOG_BYTES};"
        )
        schema.upgrade(connection)
    except sqlite3.Error:
        connection.close()
        raise
    return connection
