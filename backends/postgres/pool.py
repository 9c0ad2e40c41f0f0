"""Sharing connections to the server, which may allow few.

The main connection receives the notifications, and is enough for everything but a lease. Spares are opened
while work waits, and closed soon after. A spare that is refused costs only time, but the failure of any
connection in use ends the whole pool.
"""

import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

import psycopg
import trio

from backends.postgres.connection import Connection, explained
from policy import remote
from policy.remote import RemoteError
from policy.text import one_line

if TYPE_CHECKING:
    from outcome import Outcome

_T = TypeVar("_T")

_ANSWER_SECONDS = 5.0
_SILENCE_SECONDS = 300.0
_CONNECT_SECONDS = 20.0
_MAX_CONNECTIONS = 7
_GROW_AFTER_SECONDS = 0.02
_RETRY_SECONDS = 0.5
# Shorter than anyone waits for a spare, so that another memory or machine can have its place on the server.
_SPARE_IDLE_SECONDS = 1.0


class Pool:
    main: Connection

    def __init__(self, conninfo: str, on_notice: Callable[[bytes], None]) -> None:
        self._conninfo, self._on_notice = conninfo, on_notice
        self.error: RemoteError | None = None
        """What ended the pool."""
        self._connections: list[Connection] = []
        """The main one, then the spares."""
        self._queue = trio.Lock()
        self._changed, self._wants_spare = trio.Event(), trio.Event()
        self._last_refusal = ""

    async def open(self) -> None:
        """Make the main connection. Raises RemoteError."""
        try:
            with trio.fail_after(_CONNECT_SECONDS):
                self.main = await self._connect()
        except psycopg.Error as error:
            raise self._fail(error) from None
        except trio.TooSlowError:
            raise self._fail(f"no answer in {_CONNECT_SECONDS:.0f} s") from None

    @property
    def is_working(self) -> bool:
        return any(connection.is_working for connection in self._connections)

    @property
    def busy_since(self) -> float:
        """When the main connection began its present work, which holds notifications back; else infinity."""
        return self.main.since if self.main.is_working else math.inf

    async def run(
        self,
        work: Callable[[Connection], _T],
        seconds: float = _ANSWER_SECONDS,
        *,
        on: Connection | None = None,
    ) -> _T:
        """Do `work` in a thread, `on` a connection that the caller has taken, or the next that is free.

        Raises RemoteError, and ends the pool, if the server fails or is too slow. It has five seconds, or
        `seconds` in all once it has answered. The wait for a connection does not count.
        """
        connection = on or await self._take_any()
        started, token = trio.current_time(), trio.lowlevel.current_trio_token()
        try:
            with trio.move_on_after(_ANSWER_SECONDS) as timeout:

                def extend() -> None:
                    timeout.deadline = min(started + seconds, trio.current_time() + _SILENCE_SECONDS)

                connection.on_answer = lambda: token.run_sync_soon(extend)
                return await self._in_thread(connection, work)
            raise self._fail(f"no answer in {trio.current_time() - started:.0f} s")
        except psycopg.Error as error:
            raise self._fail(error) from None
        finally:
            if on is None:
                self.give_back(connection)

    async def _in_thread(self, connection: Connection, work: Callable[[Connection], _T]) -> _T:
        """Like trio's `to_thread`, which would not tell when work that was abandoned is over."""
        self._require_open()
        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        results: list[Outcome[_T]] = []

        def finish() -> None:
            connection.is_working, connection.since = False, trio.current_time()
            if self.error is not None:
                connection.close()
            elif connection is self._connections[0] and not connection.db.closed:
                self.deliver_notices()
            done.set()
            self._wake()

        def deliver(result: "Outcome[_T]") -> None:
            results.append(result)
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(finish)

        connection.is_working, connection.since = True, trio.current_time()
        trio.lowlevel.start_thread_soon(lambda: work(connection), deliver)
        await done.wait()
        return results[0].unwrap()

    async def _take_any(self) -> Connection:
        grow_at = trio.current_time() + _GROW_AFTER_SECONDS
        async with self._queue:
            with trio.move_on_at(grow_at):
                return await self._take(slice(None), grow=False)
            return await self._take(slice(None), grow=True)

    async def take_main(self) -> Connection:
        return await self._take(slice(1), grow=False)

    async def take_spare(self) -> Connection:
        """Raises RemoteError, and the pool goes on, if none is to be had."""
        with trio.move_on_after(_ANSWER_SECONDS):
            return await self._take(slice(1, None), grow=True)
        raise remote.no_spare_connection(self._last_refusal)

    async def _take(self, among: slice, *, grow: bool) -> Connection:
        while True:
            self._require_open()
            # A server writes to an idle spare only to say that it is closing it.
            self._close_spares(lambda spare: spare.has_input)
            for connection in self._connections[among]:
                if connection.is_free:
                    connection.is_taken = True
                    return connection
            if grow:
                self._wants_spare.set()
            await self._changed.wait()

    def give_back(self, connection: Connection) -> None:
        connection.is_taken = False
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    async def _connect(self) -> Connection:
        connection = await trio.to_thread.run_sync(
            Connection, self._conninfo, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
        if self.error is not None:
            connection.close()
            raise self.error.at("")
        self._connections.append(connection)
        try:
            await self._in_thread(connection, Connection.set_up)  # A full pooler keeps us waiting here.
        except psycopg.Error:
            if connection in self._connections:
                self._connections.remove(connection)
                connection.close()
            raise
        self.give_back(connection)
        return connection

    async def keep_adding_spares(self) -> NoReturn:
        while True:
            await self._wants_spare.wait()
            try:
                if len(self._connections) < _MAX_CONNECTIONS:
                    await self._connect()
                    self._last_refusal = ""
            except psycopg.Error as error:
                self._last_refusal = one_line(str(error))
                await trio.sleep(_RETRY_SECONDS)
                self._wake()  # Whoever still waits will ask again.
            self._wants_spare = trio.Event()

    async def keep_closing_spares(self) -> NoReturn:
        while True:
            await trio.sleep(_RETRY_SECONDS)
            self._close_spares(lambda spare: trio.current_time() > spare.since + _SPARE_IDLE_SECONDS)

    def _close_spares(self, is_due: Callable[[Connection], bool]) -> None:
        for spare in self._connections[1:]:
            if spare.is_free and is_due(spare):
                self._connections.remove(spare)
                spare.close()

    async def keep_listening(self) -> NoReturn:
        while True:
            self._require_open()
            if self.main.is_working:
                await self._changed.wait()
                continue
            with contextlib.suppress(trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self.main.socket)
            self.deliver_notices()

    def deliver_notices(self) -> None:
        try:
            if self._connections and not self._connections[0].is_working:
                for notice in self._connections[0].notices():
                    self._on_notice(notice)
        except psycopg.Error as error:
            self._fail(error)

    def _require_open(self) -> None:
        if self.error is not None:
            raise self.error.at("")

    def _fail(self, cause: psycopg.Error | str) -> RemoteError:
        return self.cut(remote.unreachable(cause) if isinstance(cause, str) else explained(cause)).at("")

    def cut(self, error: RemoteError) -> RemoteError:
        """End all connections. Returns the first cause."""
        self.error = self.error or error
        connections, self._connections = self._connections, []
        for connection in connections:
            trio.lowlevel.notify_closing(connection.socket)
            connection.close()
        self._wake()
        return self.error
