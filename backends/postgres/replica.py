"""A remote memory as this machine has it, across connections: what is answered, and how long it waits."""

import contextlib
import errno
import getpass
import importlib
import logging
import math
import os
import socket
import stat
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from backends.background import spawn
from backends.ciphers import Cipher
from backends.postgres import records
from backends.postgres.cache import Cache
from backends.postgres.entries import Copy, RemoteEntry, Snapshot, folder_of
from backends.postgres.keys import KeyedCipher, Keys
from backends.postgres.outbox import Outbox
from backends.postgres.source import PostgresSource
from backends.postgres.tables import LastSeen, Tables
from backends.postgres.transaction import ChangeOptions, Transaction
from backends.store import Store
from policy import remote
from policy.callers import Author, Run
from policy.errors import Refusal
from policy.notes.withholding import refuse_secret
from policy.remote import FIRST_ANSWER_SECONDS, RemoteError
from policy.slots import SlotSpec

if TYPE_CHECKING:
    from backends.postgres.session import Session  # It loads psycopg.
    from backends.resources import Resources

log = logging.getLogger(__name__)
_T = TypeVar("_T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_QUIET_AFTER_SECONDS = 10.0


def this_origin() -> str:
    """The person and the machine, as `user@host`."""
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return f"{os.getuid()}@{socket.gethostname()}"


def this_machine(store: Store) -> str:
    return f"{this_origin()} {store.home}"


class Replica:
    def __init__(
        self,
        spec: SlotSpec,
        source: PostgresSource,
        resources: "Resources",
        has_open_files: Callable[[], bool],
        changed: Callable[[list[str]], None],
        invalidated: Callable[[RemoteError], object],
    ) -> None:
        """`changed` is told of the paths that another machine has changed, and `invalidated` why nothing
        that has been read can be built on. Nothing happens until `join`."""
        self.spec, self.source = spec, source
        self._variables = resources.variables
        self.cache = Cache(
            self.source.cache_size, lambda path: remote.is_fetched_ahead(self.spec.rules, path)
        )
        self.seen, self.outbox = LastSeen(), Outbox(resources.store, resources.ciphers, spec.address)
        self.keyring: list[Keys] = []
        """The key that is in use, and then the others."""
        self.origin, self.machine = this_origin(), this_machine(resources.store)
        self.runs: set[Run] = set()
        """Those that have changed something, and whose end the database is yet to be told."""
        self.proposals: dict[str, Any] = {}
        """Their records, as last read."""
        self.mirroring, self.mirrored = trio.Lock(), -1
        """For the copy in this machine's history: its lock, and the last change that it has."""
        self.restored_at: float | None = None
        self.unreadable: set[str] = set()
        self.has_news = False
        """Whether proposals may have changed, or history have been rewritten. Its reader resets it."""
        self._ciphers, self._deadline = resources.ciphers, resources.connect_deadline
        self._describe_run = resources.describe_run
        self._waits_for_use, self._used_at = False, 0.0
        self.changed, self._invalidated, self._has_open_files = changed, invalidated, has_open_files
        self._session: Session | None = None
        self._failure = remote.no_answer_yet()
        """Why there is no session."""
        self._joined: trio.CancelScope | None = None
        self._has_tried, self.has_looked = trio.Event(), trio.Event()
        """Set when the first attempt to connect is over, and the first to list. A retry replaces them."""
        self._wants_retry = trio.Event()
        self._ciphers[spec.address] = KeyedCipher(spec.address, None)

    @property
    def error(self) -> RemoteError | None:
        """Why the cache may not be what the database holds."""
        if (session := self._session) is None:
            return None if self.is_asleep else self._failure
        if self.cache.is_damaged:
            return session.pool.error or remote.damaged()
        return session.pool.error or (None if session.is_current else remote.no_answer_yet())

    @property
    def cipher(self) -> Cipher:
        return self._ciphers[self.spec.address]

    @property
    def sources(self) -> list[PostgresSource]:
        """With the variables that the owner has given last, and then with those that it has had before."""
        return [replace(self.source, given=one) for one in self._variables.get(self.spec.address, [None])]

    @property
    def is_asleep(self) -> bool:
        return self._session is None and isinstance(self._failure, remote.Asleep)

    @property
    def hears_nothing(self) -> bool:
        return self._session is not None and self._session.notify_probe.works is False

    def is_idle(self, seconds: float = _QUIET_AFTER_SECONDS) -> bool:
        """A memory that is not in use asks nothing, so that a serverless database can sleep."""
        if self._has_open_files():
            self._used_at = trio.current_time()
        return trio.current_time() > self._used_at + seconds

    def join(self) -> None:
        self.restored_at = None
        self._note_use()
        if isinstance(self.error, remote.MemoryAbsent):
            self.seen = LastSeen()  # So that it is made anew.
        if self._joined is None:
            self._joined = trio.CancelScope()
            self.retry_now()
            with contextlib.suppress(RemoteError):
                self._load_keys(self.sources[0])  # History and the inbox need them, even without a server.
            spawn(self._keep_connected, self._joined)

    def retry_now(self) -> None:
        """Unless it is connected, try at once, and have callers wait for that as for a first attempt."""
        if self._joined and not self._session:
            self._failure, self._waits_for_use = remote.no_answer_yet(), False
            self._used_at = trio.current_time()
            if self._has_tried.is_set():
                self._has_tried, self.has_looked = trio.Event(), trio.Event()
            self._deadline.renew()
            self._wants_retry.set()

    def leave(self) -> None:
        if self._joined is not None:
            self._joined.cancel()
        self._joined = None
        self._disconnected(remote.left())
        self.cache.clear()
        self.seen, self.proposals = LastSeen(), {}

    def refresh_soon(self) -> None:
        if self._session:
            self._session.list_soon()
            self._session.notify_probe.test_soon()

    def _disconnected(self, error: RemoteError) -> None:
        if self._session:
            self._session.pool.cut(error)
            self._session.has_ended.set()
        if self._session or error.for_owner() != self._failure.for_owner():
            log.info("%r: %s", self.spec.address, error.for_owner())
        self._session, self._failure = None, error
        self._has_tried.set()
        self.has_looked.set()
        if error.code in (errno.ESTALE, errno.EKEYREJECTED) and self.seen.sequence >= 0:
            self._start_over(error)

    def _start_over(self, why: RemoteError) -> None:
        """After a restore or a change of key, even a copy that looks current may not be."""
        paths = self.cache.clear()
        self._invalidated(why)
        self.changed(paths)
        self.seen, self.proposals, self.mirrored = LastSeen(0), {}, -1
        if why.code == errno.ESTALE:
            self.restored_at = time.time()
            self.retry_now()

    def _load_keys(self, source: PostgresSource) -> None:
        in_use = self.keyring[0].name if self.keyring else None
        self._use(sorted(source.keys(self.spec.address), key=lambda keys: keys.name != in_use))

    def _use(self, keyring: list[Keys]) -> None:
        self.keyring = keyring
        self._ciphers[self.spec.address] = KeyedCipher(self.spec.address, keyring[0], keyring[1:])

    async def _keep_connected(self, joined: trio.CancelScope) -> None:
        pause = _FIRST_PAUSE
        with joined:
            while True:
                try:
                    self._session = await self._connect()
                    self.has_news = True
                    self._has_tried.set()
                    error = await self._session.follow()
                except RemoteError as raised:
                    error = raised
                except Exception:
                    log.exception("the connection of %r failed", self.spec.address)
                    error = remote.unreachable("a bug; .slotfs/daemon.log in the store has more")
                await trio.lowlevel.checkpoint()  # After `leave`, this is as far as it goes.
                was_working = self._session and self._session.is_listed
                pause = _FIRST_PAUSE if was_working else min(2 * pause, _LONGEST_PAUSE)
                is_cut = isinstance(error, remote.Unreachable)
                # A serverless database cuts idle connections, and a new one would wake it.
                if was_working and is_cut and self.is_idle() and not self.cache.is_damaged:
                    error = remote.asleep()
                sleeps = isinstance(error, remote.Asleep)
                if not sleeps:
                    self.cache.complete_at = -1  # After a failure, it is listed anew.
                self._waits_for_use = sleeps or (not is_cut and self.is_idle(self.source.idle_after))
                self._wants_retry = trio.Event()
                self._disconnected(error)
                with trio.move_on_after(math.inf if self._waits_for_use else pause):
                    await self._wants_retry.wait()

    async def _connect(self) -> "Session":
        """With the first variables that work: some meant for another memory must not lock this one out."""
        # psycopg takes a while to load, and mounting must not.
        await trio.to_thread.run_sync(importlib.import_module, "backends.postgres.session")
        from backends.postgres.session import connect

        errors, given = [], self._variables.get(self.spec.address, [])
        for source in self.sources:
            try:
                self._load_keys(source)
                session = await connect(self, source.connection_url())
            except RemoteError as error:
                errors.append(error)
                continue
            self._use(sorted(self.keyring, key=lambda keys: keys is not session.keys))
            given[:] = [source.given]
            return session
        raise errors[0]

    def require_session(self, path: str) -> "Session":
        if self._session is None:
            raise self._failure.at(path)
        if self._session.pool.error is not None:
            raise self._session.pool.error.at(path)
        return self._session

    async def session(self, path: str = "", *, to_write: bool = False) -> "Session":
        self._note_use()
        await self._wait_once(self._has_tried)
        session = self.require_session(path)
        if to_write and self.cache.is_damaged:
            raise remote.damaged().at(path)
        if to_write and not self.seen.may_write:
            await session.run(Tables.head, FIRST_ANSWER_SECONDS)  # It may have been granted since.
            if not self.seen.may_write:
                raise remote.read_only().at(path)
        return session

    async def run(self, work: Callable[[Tables], _T]) -> _T:
        """Do work that may take long in a thread."""
        return await (await self.session()).run(work)

    async def _outlasting_restore(self, path: str, attempt: Callable[["Session"], Awaitable[_T]]) -> _T:
        """Try once more if the database turns out to be restored. Only for work that builds on no copy."""
        session = await self.session(path, to_write=True)
        try:
            return await attempt(session)
        except remote.DatabaseRestored:
            await session.has_ended.wait()
        await self.ready()
        return await attempt(await self.session(path, to_write=True))

    async def _wait_once(self, event: trio.Event) -> None:
        if not event.is_set():
            with trio.move_on_at(self._deadline.get()):
                await event.wait()

    async def ready(self) -> None:
        """Wait, once, for the first listing."""
        self._note_use()
        await self._wait_once(self.has_looked)
        await self._poll()

    def _note_use(self) -> None:
        self._used_at = trio.current_time()
        if self._waits_for_use:
            self.retry_now()

    async def wake(self) -> None:
        """Before a copy is used. After a pause, it waits until the cache has caught up."""
        was_idle = self.is_idle()
        self._note_use()
        if self.cache.is_listed:
            await self._wait_once(self.has_looked)
        if was_idle:
            await self._poll()

    async def _poll(self) -> None:
        if self._session:
            with contextlib.suppress(RemoteError):  # Then `error` says that the cache may be stale.
                await self._session.poll()

    async def require_listing(self, path: str) -> None:
        await self.ready()
        if not self.cache.is_listed:
            raise (self.error or remote.no_answer_yet()).at(path)

    async def _read(self, path: str, *, patient: bool) -> Snapshot:
        deadline = math.inf if patient or self._has_tried.is_set() else self._deadline.get()
        session = await self.session(path)
        shared = session.share_read(path)
        with trio.move_on_at(deadline if patient else min(deadline, shared.started + FIRST_ANSWER_SECONDS)):
            await shared.done.wait()
        if self.require_session(path) is not session:
            raise remote.no_answer_yet().at(path)
        if isinstance(shared.outcome, RemoteError):
            raise shared.outcome.at(path)
        return shared.outcome

    async def entry(self, path: str) -> RemoteEntry | None:
        """None if nothing is at the path. Raises RemoteError if that is not known."""
        await self.wake()
        await self._poll()
        if not self.cache.knows(path):
            await self._read(path, patient=False)
        entry = self.cache.entry(path)
        if entry is None and self.cache.is_damaged:
            raise remote.damaged().at(path)
        return entry

    async def copy(self, path: str, *, fresh: bool = False) -> Copy | None:
        """`fresh`, for a writer, asks the server even if the cache has it."""
        if fresh:
            snapshot = await self._outlasting_restore(path, lambda session: session.read(path))
        elif (entry := await self.entry(path)) is None or not stat.S_ISREG(entry.st_mode):
            return entry and Copy(entry, b"")
        elif copy := self.cache.copy(path):
            return copy
        else:
            snapshot = await self._read(path, patient=True)
        entry = snapshot.entries.get(path)
        if snapshot.is_partial or (self.cache.is_damaged and entry != self.cache.entry(path)):
            raise remote.damaged().at(path)
        if copy := self.cache.copy(path):
            return copy
        if snapshot.unreadable:
            raise remote.damaged().at(path)
        return entry and Copy(entry, snapshot.contents.get(path, b""))

    def refuse_secret(self, path: str, data: bytes, known: bytes = b"") -> None:
        """The team may have it already, in this file or in one beside it: many programs save by a rename."""
        try:
            refuse_secret(path, data, self.spec.rules, known)
        except Refusal:
            refuse_secret(
                path, data, self.spec.rules, b"\n".join([known, *self.cache.contents_in(folder_of(path))])
            )

    async def change(
        self,
        path: str,
        work: Callable[[Transaction], _T],
        author: Author,
        size: int = 0,
        attached: Sequence[records.Update] = (),
        *,
        is_long: bool = False,
    ) -> _T:
        """Returns once it is committed. `size` is how much content it sends, unless it `is_long`."""
        updates = list(attached)
        if run := author.as_run:
            self.runs.add(run)
            facts = records.RunFacts(*self._describe_run(run), self.origin)
            updates.append(records.Update(records.RUN, str(run), lambda _: facts))
        options = ChangeOptions(self.spec, author, self.origin, updates=updates)
        try:
            if size or is_long:
                session = await self.session(path, to_write=True)
                return await session.change(path, work, options, math.inf if is_long else size)
            return await self._outlasting_restore(
                path, lambda session: session.change(path, work, options, 0)
            )
        except RemoteError as error:
            raise error.at(path) from None
