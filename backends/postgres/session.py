"""Keeping the cache in step with the server, from connecting until the first failure."""

import errno
import math
import secrets
import stat
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

import trio

from backends.postgres import migration, records, schema, tables
from backends.postgres.connection import Connection
from backends.postgres.entries import Copy, RemoteEntry, Snapshot, folder_of, new_entry
from backends.postgres.keys import Keys
from backends.postgres.leases import Leases
from backends.postgres.notify_probe import NotifyProbe
from backends.postgres.pool import Pool
from backends.postgres.tables import Tables
from backends.postgres.transaction import ChangeOptions, Transaction, create_slot, fill, transact
from policy import remote
from policy.names import CORE_FILE, PROPOSE_PATH
from policy.remote import RemoteError

if TYPE_CHECKING:
    from backends.postgres.replica import Replica

_T = TypeVar("_T")

_PREPARE_SECONDS = 20.0
_SHORT_SECONDS = 5.0
_SLOWEST_BYTES_A_SECOND = 256 * 1024
_LONG_SECONDS = 300.0
_CHECK_SECONDS = 10.0
_POLL_SECONDS = 1.0


@dataclass
class PendingRead:
    """A read of one path that is under way. All who want the path meanwhile share it."""

    started: float
    done: trio.Event = field(default_factory=trio.Event)
    outcome: Snapshot | RemoteError = field(default_factory=remote.no_answer_yet)


def _starter(path: str, data: bytes | None) -> Copy:
    return Copy(new_entry(path, stat.S_IFDIR | 0o755 if data is None else stat.S_IFREG | 0o644), data or b"")


async def connect(replica: "Replica", url: str) -> "Session":
    """With the first of the replica's keys that is the memory's. Raises RemoteError."""
    *earlier, last = replica.keyring
    for keys in earlier:
        try:
            return await Session(replica, url, keys).open()
        except RemoteError as error:
            if error.code != errno.EKEYREJECTED:
                raise
    return await Session(replica, url, last).open()


class Session:
    _tasks: trio.Nursery

    def __init__(self, replica: "Replica", url: str, keys: Keys) -> None:
        self.pool, self.keys = Pool(url, self._on_notice), keys
        self.leases = Leases(self.pool, keys)
        self.notify_probe = NotifyProbe(self.pool, keys, self.list_soon, replica.is_idle)
        self.is_listed = False
        self.has_ended = trio.Event()
        self._replica, self._cache, self._seen = replica, replica.cache, replica.seen
        self._sender = secrets.token_hex(8)
        """Tells our own notices from those of other machines."""
        self._generation = 0
        self._queries_in_flight = 0
        self._behind_since = math.inf
        self._polling, self._polled_at = trio.Lock(), -math.inf
        self._reads: dict[str, PendingRead] = {}
        self._stale: set[str] = set()
        self._has_stale, self._wants_listing = trio.Event(), trio.Event()

    async def open(self) -> Self:
        """Connect, and make or upgrade the memory if need be. Raises RemoteError."""
        try:
            await self.pool.open()
            if not await self.pool.run(self._prepare, _PREPARE_SECONDS):
                await self.run(partial(migration.migrate, self._replica.spec), math.inf)
            await trio.lowlevel.checkpoint_if_cancelled()  # A `leave` may have come with the last answer.
        except RemoteError as error:
            raise self.pool.cut(error) from None
        except BaseException:
            self.pool.cut(remote.left())
            raise
        self._generation = self._cache.replace_connection()
        return self

    async def follow(self) -> RemoteError:
        """Follow the server's changes until something fails. Returns that failure."""
        try:
            async with trio.open_nursery() as self._tasks:
                for task in (
                    self.pool.keep_listening,
                    self.pool.keep_adding_spares,
                    self.pool.keep_closing_spares,
                    self.leases.keep_alive,
                    self.notify_probe.keep_testing,
                    self._keep_listing,
                    self._keep_fetching_stale,
                ):
                    self._tasks.start_soon(self._until_error, task)
        finally:
            cause = self.pool.cut(remote.left())
        return cause

    def _prepare(self, connection: Connection) -> bool:
        """Returns whether the memory can be used without a migration.

        Only a machine that has not seen the memory makes what is missing: a restore may be under way.
        """
        spec = self._replica.spec
        is_new = self._seen.sequence < 0 and self._replica.source.create
        if not (is_new or connection.has_files):
            raise remote.absent()
        if not (connection.has_files and connection.has_versions):
            schema.create_tables(connection)
        if not connection.is_pooled:  # Behind a pooler, the probe first finds out whether it may.
            self.notify_probe.listen(connection)
        slot = Tables(connection, self.keys, self._seen)
        try:
            head = slot.head()
        except remote.MemoryAbsent:
            if not is_new:
                raise
            with slot.transaction():
                if create_slot(new := Tables(connection, self.keys)):
                    records.set_retention(new, spec.rules.history_keep, self._replica.machine)
                    fill(
                        Transaction(new, ChangeOptions(spec)),
                        (_starter(*one) for one in spec.starters.items()),
                    )
            head = slot.head()
        return head.mark is not None or not self._seen.may_write

    async def _until_error(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except RemoteError as error:
            self.pool.cut(error)
            self._tasks.cancel_scope.cancel()

    @property
    def is_current(self) -> bool:
        """Whether the cache is up to date: it has been listed, and no change has been waiting for long."""
        behind_since = min(self._behind_since, self.pool.busy_since)
        return self.is_listed and trio.current_time() < behind_since + _SHORT_SECONDS

    def list_soon(self) -> None:
        self._wants_listing.set()

    def _on_notice(self, notice: bytes) -> None:
        self.notify_probe.heard(notice)
        paths = tables.read_notice(self.keys, self._sender, notice)
        self._replica.has_news |= PROPOSE_PATH in (paths or ())
        if paths is None:
            self.list_soon()
        elif paths:
            self._stale.update(paths)
            self._has_stale.set()

    async def _keep_fetching_stale(self) -> None:
        while True:
            await self._has_stale.wait()
            paths, self._stale, self._has_stale = list(self._stale), set(), trio.Event()
            self._behind_since = trio.current_time()
            await self._fetch(paths, _LONG_SECONDS)
            self._behind_since = math.inf

    async def _keep_listing(self) -> None:
        if not self._cache.knows(CORE_FILE):
            await self.share_read(CORE_FILE).done.wait()
        self.is_listed = self._cache.complete_at == self._seen.sequence  # Nothing has changed while it slept.
        while True:
            if self._wants_listing.is_set() or not self.is_listed:
                self._wants_listing = trio.Event()
                await self.list_now()
            self._replica.has_looked.set()
            idle_after = self._replica.source.idle_after
            with trio.move_on_after(
                min(idle_after, _CHECK_SECONDS if self.notify_probe.works else _POLL_SECONDS)
            ):
                await self._wants_listing.wait()
            if self._replica.is_idle(idle_after) and not self.pool.is_working:
                raise remote.asleep()
            if not (self._replica.is_idle() or self._wants_listing.is_set()):
                if self.notify_probe.works:
                    await self.run(Tables.head, _SHORT_SECONDS)  # A restore sends no notice.
                await self.poll()

    async def poll(self) -> None:
        """Unless notices are known to arrive, ask what has changed. Callers share an answer."""
        if self.notify_probe.works or not self.is_listed:
            return
        asked = trio.current_time()
        async with self._polling:
            if self._polled_at <= asked:
                started = trio.current_time()
                sequence = (await self.run(Tables.head, _SHORT_SECONDS)).sequence
                if sequence != self._cache.complete_at:
                    await self.list_now()
                self._polled_at = started

    async def list_now(self) -> None:
        self._replica.unreadable = set((await self._fetch(None, _LONG_SECONDS)).unreadable)
        self.is_listed = self._replica.has_news = True

    def share_read(self, path: str) -> PendingRead:
        async def read(shared: PendingRead) -> None:
            try:
                shared.outcome = await self.read(path)
            except RemoteError as error:
                shared.outcome = error
            finally:
                del self._reads[path]
                shared.done.set()

        if path not in self._reads:
            self._reads[path] = PendingRead(trio.current_time())
            self._tasks.start_soon(read, self._reads[path])
        return self._reads[path]

    async def read(self, path: str) -> Snapshot:
        """Read a path's entry and content from the server."""
        known = self._cache.entry(path)
        snapshot = await self._fetch([path], self._seconds_for(path), with_content=True)
        if known and not snapshot.entries.get(path):
            self.list_soon()  # Only a listing's tally tells a deletion from a row that was lost.
        return snapshot

    async def change(
        self, path: str, work: Callable[[Transaction], _T], options: ChangeOptions, size: float
    ) -> _T:
        options = options._replace(paths=[path, folder_of(path)], leased=set(self.leases.held))
        snapshot, result = await self._run_and_cache(
            lambda slot: transact(slot, self._sender, work, options), self._seconds_for(path, size), ours=True
        )
        if isinstance(result, OSError):
            raise result
        if snapshot.sequence == self._cache.complete_at + 1:
            self._cache.complete_at += 1
        return result

    def _seconds_for(self, path: str, more: float = 0) -> float:
        known = self._cache.entry(path)
        return _SHORT_SECONDS + ((known.st_size if known else 0) + more) / _SLOWEST_BYTES_A_SECOND

    async def _fetch(
        self, paths: list[str] | None, seconds: float, *, with_content: bool = False
    ) -> Snapshot:
        rules, copies, room = self._replica.spec.rules, self._cache.copies(paths), self._cache.limit

        def wanted(entry: RemoteEntry) -> bool:
            nonlocal room
            if not stat.S_ISREG(entry.st_mode) or not (
                with_content or remote.is_fetched_ahead(rules, entry.path)
            ):
                return False
            room -= entry.st_size
            return with_content or room >= 0

        snapshot, _ = await self._run_and_cache(
            lambda slot: (slot.read(paths, copies, wanted), None), seconds, ours=False
        )
        self._replica.unreadable.update(snapshot.unreadable)
        unchanged = {
            path: copy.data
            for path, copy in copies.items()
            if (entry := snapshot.entries.get(path)) and entry.version == copy.entry.version
        }
        return snapshot._replace(contents=unchanged | dict(snapshot.contents))

    async def _run_and_cache(
        self, work: Callable[[Tables], tuple[Snapshot, _T]], seconds: float, *, ours: bool
    ) -> tuple[Snapshot, _T]:
        """Do `work`, and put its snapshot in the cache. Changes that are not `ours` are reported."""
        self._queries_in_flight += 1
        try:
            snapshot, result = await self.run(work, seconds)
            changed = self._cache.keep(self._generation, snapshot)
        finally:
            self._queries_in_flight -= 1
        if not self._queries_in_flight and self.pool.error is None:
            self._cache.drop_tombstones()
        if changed and (not ours or isinstance(result, OSError)):
            self._replica.changed(changed)
        return snapshot, result

    async def run(self, work: Callable[[Tables], _T], seconds: float = _LONG_SECONDS) -> _T:
        """Do `work` in a thread. The session ends if the slot is no longer the one that it began with."""
        try:
            return await self.pool.run(lambda one: work(Tables(one, self.keys, self._seen)), seconds)
        except RemoteError as error:
            if error.code in (errno.ESTALE, errno.EKEYREJECTED, errno.EHOSTDOWN):
                self.pool.cut(error)
            raise
