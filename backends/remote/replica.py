"""Keeping one cache in step with the server: connecting, listening, reading and writing."""

import importlib
import logging
import math
import os
import secrets
import stat
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import trio

from backends.patience import Patience
from backends.remote import tables
from backends.remote.cache import Cache
from backends.remote.entries import Copy, Entry, Snapshot
from backends.remote.keys import Keys, Sealing, read_key
from backends.remote.tables import Connection, Tables
from backends.remote.transaction import Transaction, ensure_slot, transact
from backends.veils import Veils
from policy import remote
from policy.names import CORE_FILE
from policy.remote import PATIENCE_SECONDS, Trouble
from policy.slots import PostgresSource, SlotSpec

if TYPE_CHECKING:
    from backends.remote.link import Link

log = logging.getLogger(__name__)
_T = TypeVar("_T")

_ANSWER_SECONDS = 5.0
_SLOWEST_BYTES_A_SECOND = 256 * 1024
_CONNECT_SECONDS = 20.0
_BACKGROUND_SECONDS = 300.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def url_of(source: PostgresSource) -> str:
    if source.url_env and not os.environ.get(source.url_env):
        raise remote.no_address(f"${source.url_env} is not set where slotfs is mounted from")
    return os.environ[source.url_env] if source.url_env else source.url or ""


@dataclass
class _Read:
    """Of one path, shared by all who want it meanwhile."""

    started: float
    done: trio.Event = field(default_factory=trio.Event)
    outcome: Snapshot | Trouble = field(default_factory=remote.no_answer_yet)


@dataclass
class _Session:
    """All that ends with a connection."""

    link: "Link"
    keys: Keys
    tasks: trio.Nursery
    number: int = 0
    reads: dict[str, _Read] = field(default_factory=dict)
    stale: set[str] = field(default_factory=set)
    has_stale: trio.Event = field(default_factory=trio.Event)
    wants_listing: trio.Event = field(default_factory=trio.Event)


class Replica:
    def __init__(
        self,
        spec: SlotSpec,
        veils: Veils,
        patience: Patience,
        changed: Callable[[list[str]], None],
    ) -> None:
        """`changed` is told of the paths that another machine has changed. Nothing happens until `join`."""
        self.spec = spec
        self.cache = Cache(self.source.cache_size)
        self._veils = veils
        self._patience = patience
        self._changed = changed
        self._origin = secrets.token_hex(8)
        self._session: _Session | None = None
        self._why_not: Trouble = remote.no_answer_yet()
        """Why there is no session."""
        self._joined: trio.CancelScope | None = None
        self._key_name: bytes | None = None
        self._has_tried, self._has_looked = trio.Event(), trio.Event()
        """Set when the first attempt to connect is over, and the first to list."""
        self._is_current = self._is_damaged = False
        self.unreadable: set[str] = set()
        self._under_way = 0
        veils[spec.address] = Sealing(spec.address, None)

    @property
    def source(self) -> PostgresSource:
        assert isinstance(self.spec.source, PostgresSource)
        return self.spec.source

    @property
    def trouble(self) -> Trouble | None:
        """Why the cache may not be what the database holds."""
        if self._session is None:
            return self._why_not
        if self._is_damaged:
            return self._session.link.trouble or remote.damaged()
        return self._session.link.trouble or (None if self._is_current else remote.no_answer_yet())

    def join(self) -> None:
        if self._joined is None:
            self._joined, self._why_not = trio.CancelScope(), remote.no_answer_yet()
            self._has_tried, self._has_looked = trio.Event(), trio.Event()
            self._patience.renew()
            try:
                self._load_keys()  # Now, since history and the inbox need them with or without a server.
            except Trouble as trouble:
                self._why_not = trouble
            trio.lowlevel.spawn_system_task(self._keep_connected, self._joined)

    def leave(self) -> None:
        if self._joined is not None:
            self._joined.cancel()
        self._joined = None
        self._disconnected(remote.left())
        self.cache.clear()

    def refresh_soon(self) -> None:
        if self._session is not None:
            self._session.wants_listing.set()

    def _disconnected(self, trouble: Trouble) -> None:
        if self._session is not None:
            self._session.link.cut(trouble)
        if trouble.for_owner() != self._why_not.for_owner() or self._session is not None:
            log.info("%r: %s", self.spec.address, trouble.for_owner())
        self._session, self._why_not, self._is_current = None, trouble, False
        self._has_tried.set()
        self._has_looked.set()

    def _load_keys(self) -> Keys:
        keys = Keys(read_key(self.source.key_file), self.spec.address)
        if keys.name != self._key_name:
            self._key_name = keys.name
            self._veils[self.spec.address] = Sealing(self.spec.address, keys)
        return keys

    async def _keep_connected(self, joined: trio.CancelScope) -> None:
        pause = _FIRST_PAUSE
        with joined:
            while True:
                try:
                    trouble = await self._stay_connected()
                except Trouble as error:
                    trouble = error
                except Exception:
                    log.exception("the connection of %r failed", self.spec.address)
                    trouble = remote.unreachable("a bug; .slotfs/daemon.log in the store has more")
                await trio.lowlevel.checkpoint()  # After `leave`, this is as far as it goes.
                pause = _FIRST_PAUSE if self._is_current else min(2 * pause, _LONGEST_PAUSE)
                self._disconnected(trouble)
                await trio.sleep(pause)

    async def _stay_connected(self) -> Trouble:
        keys, url = self._load_keys(), url_of(self.source)
        # psycopg takes a while to load, and mounting must not.
        await trio.to_thread.run_sync(importlib.import_module, "backends.remote.link")
        from backends.remote.link import Link

        def prepare(db: Connection) -> None:
            tables.ensure_schema(db)
            ensure_slot(Tables(db, keys), self.spec.starters)

        link = Link(url)
        async with trio.open_nursery() as tasks:
            session = _Session(link, keys, tasks)
            try:
                await link.run(prepare, _CONNECT_SECONDS)
                await link.listen(
                    tables.channel_of(keys),
                    lambda notice: self._heard(session, notice),
                    lambda: self._begin(session),
                    _CONNECT_SECONDS,
                )
            except Trouble as trouble:
                tasks.cancel_scope.cancel()
                return link.cut(trouble)
            finally:
                link.cut(remote.left())
        raise AssertionError("listening never ends well")

    def _begin(self, session: _Session) -> None:
        session.number, self._session = self.cache.replace_connection(), session
        self._has_tried.set()
        session.wants_listing.set()
        session.tasks.start_soon(_until_trouble, session, self._keep_listing)
        session.tasks.start_soon(_until_trouble, session, self._keep_following)

    def _heard(self, session: _Session, notice: bytes) -> None:
        paths = tables.read_notice(session.keys, self._origin, notice)
        if paths is None:
            session.wants_listing.set()
        elif paths:
            session.stale.update(paths)
            session.has_stale.set()

    async def _keep_following(self, session: _Session) -> None:
        while True:
            await session.has_stale.wait()
            paths, session.stale, session.has_stale = list(session.stale), set(), trio.Event()
            await self._fetch(session, paths, _BACKGROUND_SECONDS)

    async def _keep_listing(self, session: _Session) -> None:
        await self._share_read(session, CORE_FILE).done.wait()
        while True:
            await session.wants_listing.wait()
            session.wants_listing = trio.Event()
            listing = await self._fetch(session, None, _BACKGROUND_SECONDS)
            self._is_damaged, self._is_current = listing.is_partial, True
            self.unreadable = set(listing.unreadable)
            self._has_looked.set()

    async def _fetch(
        self, session: _Session, paths: list[str] | None, seconds: float, *, with_content: bool = False
    ) -> Snapshot:
        rules, copies, room = self.spec.rules, self.cache.copies(paths), self.cache.limit

        def wanted(entry: Entry) -> bool:
            nonlocal room
            if not stat.S_ISREG(entry.st_mode) or not (
                with_content or remote.is_fetched_ahead(rules, entry.path)
            ):
                return False
            room -= entry.st_size
            return with_content or room >= 0

        snapshot, _ = await self._exchange(
            session, lambda slot: (slot.read(paths, copies, wanted), None), seconds, ours=False
        )
        self.unreadable.update(snapshot.unreadable)
        self._is_damaged |= snapshot.is_partial
        same = {
            p: copy.data
            for p, copy in copies.items()
            if (e := snapshot.entries.get(p)) and e.version == copy.entry.version
        }
        return snapshot._replace(contents=same | dict(snapshot.contents))

    async def _exchange(
        self, session: _Session, work: Callable[[Tables], tuple[Snapshot, _T]], seconds: float, *, ours: bool
    ) -> tuple[Snapshot, _T]:
        """The one way into the cache. Unless a change is `ours`, whoever caches further is told of it."""
        self._under_way += 1
        try:
            snapshot, result = await session.link.run(lambda db: work(Tables(db, session.keys)), seconds)
            changed = self.cache.keep(session.number, snapshot)
        finally:
            self._under_way -= 1
        if not self._under_way:
            self.cache.tidy()
        if changed and (not ours or isinstance(result, OSError)):
            self._changed(changed)
        return snapshot, result

    def _share_read(self, session: _Session, path: str) -> _Read:
        async def read(shared: _Read) -> None:
            try:
                shared.outcome = await self._fetch(
                    session, [path], self._seconds_for(path), with_content=True
                )
            except Trouble as trouble:
                shared.outcome = trouble
            finally:
                del session.reads[path]
                shared.done.set()

        if path not in session.reads:
            session.reads[path] = _Read(trio.current_time())
            session.tasks.start_soon(read, session.reads[path])
        return session.reads[path]

    def _seconds_for(self, path: str, more: int = 0) -> float:
        known = self.cache.entry(path)
        return _ANSWER_SECONDS + ((known.st_size if known else 0) + more) / _SLOWEST_BYTES_A_SECOND

    def require_session(self, path: str) -> _Session:
        trouble = self._why_not if self._session is None else self._session.link.trouble
        if trouble is not None or self._session is None:
            raise (trouble or self._why_not).at(path)
        return self._session

    async def _session_for(self, path: str) -> _Session:
        await self._wait_once(self._has_tried)
        return self.require_session(path)

    async def _wait_once(self, event: trio.Event) -> None:
        if not event.is_set():
            with trio.move_on_at(self._patience.deadline()):
                await event.wait()

    async def ready(self) -> None:
        """Wait, once, for the first listing."""
        await self._wait_once(self._has_looked)

    async def require_listing(self, path: str) -> None:
        await self.ready()
        if not self.cache.is_listed:
            raise (self.trouble or remote.no_answer_yet()).at(path)

    async def _read(self, path: str, *, patient: bool) -> Snapshot:
        deadline = math.inf if patient or self._has_tried.is_set() else self._patience.deadline()
        session = await self._session_for(path)
        shared = self._share_read(session, path)
        with trio.move_on_at(deadline if patient else min(deadline, shared.started + PATIENCE_SECONDS)):
            await shared.done.wait()
        self.require_session(path)
        if isinstance(shared.outcome, Trouble) or session is not self._session:
            raise (shared.outcome if isinstance(shared.outcome, Trouble) else remote.no_answer_yet()).at(path)
        return shared.outcome

    async def entry(self, path: str) -> Entry | None:
        """None if nothing is at the path. Raises Trouble if that is not known."""
        if not self.cache.knows(path):
            await self._read(path, patient=False)
        entry = self.cache.entry(path)
        if entry is None and (self._is_damaged or not self.cache.knows(path)):
            raise remote.damaged().at(path)
        return entry

    async def copy(self, path: str, *, fresh: bool = False) -> Copy | None:
        """`fresh` asks the server even if the cache has it."""
        if fresh:
            snapshot = await self._fetch(
                await self._session_for(path), [path], self._seconds_for(path), with_content=True
            )
        elif (entry := await self.entry(path)) is None or not stat.S_ISREG(entry.st_mode):
            return entry and Copy(entry, b"")
        elif copy := self.cache.copy(path):
            return copy
        else:
            snapshot = await self._read(path, patient=True)
        if copy := self.cache.copy(path):
            return copy
        if snapshot.is_partial or snapshot.unreadable:
            raise remote.damaged().at(path)
        entry = snapshot.entries[path]
        return entry and Copy(entry, snapshot.contents.get(path, b""))

    async def change(self, path: str, work: Callable[[Transaction], _T], size: int = 0) -> _T:
        """Returns once it is committed. `size` is how much it sends."""
        try:
            _, result = await self._exchange(
                await self._session_for(path),
                lambda slot: transact(slot, self._origin, work),
                self._seconds_for(path, size),
                ours=True,
            )
            if isinstance(result, OSError):
                raise result
        except Trouble as trouble:
            raise trouble.at(path) from None
        return result

    async def mend(self, work: Callable[[Tables], _T]) -> _T:
        """For work on the whole slot, which is then listed anew."""
        session = await self._session_for("")
        result = await session.link.run(lambda db: work(Tables(db, session.keys)), _BACKGROUND_SECONDS)
        listing = await self._fetch(session, None, _BACKGROUND_SECONDS)
        self._is_damaged, self.unreadable = listing.is_partial, set(listing.unreadable)
        return result


async def _until_trouble(session: _Session, task: Callable[[_Session], Awaitable[None]]) -> None:
    try:
        await task(session)
    except Trouble as trouble:
        session.link.cut(trouble)
