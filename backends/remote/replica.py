"""A remote memory as this machine has it, across connections: what is answered, and how long it waits."""

import contextlib
import importlib
import logging
import math
import stat
from collections.abc import Callable
from typing import TypeVar

import trio

from backends.background import spawn
from backends.remote.cache import Cache
from backends.remote.entries import Copy, Entry, Snapshot
from backends.remote.keys import KeyedCipher, Keys, read_key
from backends.remote.session import Session
from backends.remote.source import PostgresSource
from backends.remote.transaction import Transaction
from backends.resources import Resources
from policy import remote
from policy.remote import FIRST_ANSWER_SECONDS, RemoteError
from policy.slots import SlotSpec

log = logging.getLogger(__name__)
_T = TypeVar("_T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Replica:
    def __init__(
        self,
        spec: SlotSpec,
        source: PostgresSource,
        resources: Resources,
        changed: Callable[[list[str]], None],
    ) -> None:
        """`changed` is told of the paths that another machine has changed. Nothing happens until `join`."""
        self.spec, self.source = spec, source
        self.cache = Cache(
            self.source.cache_size, lambda path: remote.is_fetched_ahead(self.spec.rules, path)
        )
        self._ciphers = resources.ciphers
        self._deadline = resources.connect_deadline
        self._changed = changed
        self._state: Session | RemoteError = remote.no_answer_yet()
        self._joined: trio.CancelScope | None = None
        self._has_tried, self._has_looked = trio.Event(), trio.Event()
        """Set when the first attempt to connect is over, and the first to list."""
        self._ciphers[spec.address] = KeyedCipher(spec.address, None)

    @property
    def error(self) -> RemoteError | None:
        """Why the cache may not be what the database holds."""
        state = self._state
        if isinstance(state, RemoteError):
            return state
        if self.cache.is_damaged:
            return state.pool.error or remote.damaged()
        return state.pool.error or (None if state.is_current else remote.no_answer_yet())

    @property
    def hears_nothing(self) -> bool:
        return isinstance(self._state, Session) and self._state.notify_probe.works is False

    @property
    def unreadable(self) -> list[str]:
        return sorted(self._state.unreadable) if isinstance(self._state, Session) else []

    def join(self) -> None:
        if self._joined is None:
            self._joined, self._state = trio.CancelScope(), remote.no_answer_yet()
            self._has_tried, self._has_looked = trio.Event(), trio.Event()
            self._deadline.renew()
            with contextlib.suppress(RemoteError):
                self._load_keys()  # Now, since history and the inbox need them with or without a server.
            spawn(self._keep_connected, self._joined)

    def leave(self) -> None:
        if self._joined is not None:
            self._joined.cancel()
        self._joined = None
        self._disconnected(remote.left())
        self.cache.clear()

    def refresh_soon(self) -> None:
        if isinstance(self._state, Session):
            self._state.list_soon()
            self._state.notify_probe.test_soon()

    def _disconnected(self, error: RemoteError) -> None:
        if isinstance(self._state, Session):
            self._state.pool.cut(error)
        if isinstance(self._state, Session) or error.for_owner() != self._state.for_owner():
            log.info("%r: %s", self.spec.address, error.for_owner())
        self._state = error
        self._has_tried.set()
        self._has_looked.set()

    def _load_keys(self) -> Keys:
        keys = Keys(read_key(self.source.key_file), self.spec.address)
        self._ciphers[self.spec.address] = KeyedCipher(self.spec.address, keys)
        return keys

    async def _keep_connected(self, joined: trio.CancelScope) -> None:
        pause = _FIRST_PAUSE
        with joined:
            while True:
                try:
                    await trio.lowlevel.checkpoint()
                    error = await self._stay_connected()
                except RemoteError as raised:
                    error = raised
                except Exception:
                    log.exception("the connection of %r failed", self.spec.address)
                    error = remote.unreachable("a bug; .slotfs/daemon.log in the store has more")
                await trio.lowlevel.checkpoint()  # After `leave`, this is as far as it goes.
                was_working = isinstance(self._state, Session) and self._state.is_listed
                pause = _FIRST_PAUSE if was_working else min(2 * pause, _LONGEST_PAUSE)
                self._disconnected(error)
                await trio.sleep(pause)

    async def _stay_connected(self) -> RemoteError:
        keys, url, joined = self._load_keys(), self.source.connection_url(), self._joined
        # psycopg takes a while to load, and mounting must not.
        await trio.to_thread.run_sync(importlib.import_module, "backends.remote.pool")
        from backends.remote.pool import Pool

        def connected() -> None:
            if self._joined is joined:
                self._state = session
                self._has_tried.set()

        session = Session(Pool(url), keys, self.cache, lambda: self.spec, self._changed)
        return await session.serve(connected, self._has_looked.set)

    def require_session(self, path: str) -> Session:
        if isinstance(self._state, RemoteError):
            raise self._state.at(path)
        if self._state.pool.error is not None:
            raise self._state.pool.error.at(path)
        return self._state

    async def session(self, path: str = "", *, to_write: bool = False) -> Session:
        await self._wait_once(self._has_tried)
        session = self.require_session(path)
        if to_write and self.cache.is_damaged:
            raise remote.damaged().at(path)
        return session

    async def _wait_once(self, event: trio.Event) -> None:
        if not event.is_set():
            with trio.move_on_at(self._deadline.get()):
                await event.wait()

    async def ready(self) -> None:
        """Wait, once, for the first listing."""
        await self._wait_once(self._has_looked)
        await self._poll()

    async def _poll(self) -> None:
        if isinstance(self._state, Session):
            with contextlib.suppress(RemoteError):  # Then `error` says that the cache may be stale.
                await self._state.poll()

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

    async def entry(self, path: str) -> Entry | None:
        """None if nothing is at the path. Raises RemoteError if that is not known."""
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
            snapshot = await (await self.session(path, to_write=True)).read(path)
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

    async def change(self, path: str, work: Callable[[Transaction], _T], size: int = 0) -> _T:
        """Returns once it is committed. `size` is how much it sends."""
        try:
            return await (await self.session(path, to_write=True)).change(path, work, size)
        except RemoteError as error:
            raise error.at(path) from None
