"""Connections to the server, which live and die together. Their blocking work goes to threads of their
own, so that a server that hangs holds up nothing else."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable
from typing import NoReturn, TypeVar

import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict

from backends.remote.tables import Connection
from policy import remote
from policy.remote import RemoteError
from policy.text import one_line

_T = TypeVar("_T")

Work = Callable[[Connection, Callable[[], None]], _T]
"""Gets a connection, and a function to call at the server's first answer."""

_ANSWER_SECONDS = 5.0
_MOST_AT_ONCE = 6
_DEFAULTS = {
    "connect_timeout": "10",
    "fallback_application_name": "slotfs",
    # A peer that vanishes without a word is noticed within half a minute.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
# A commit is on the server's disk, and a machine that freezes in its turn does not keep the others waiting.
_SESSION = b"""SET default_transaction_isolation = 'read committed';
SET idle_in_transaction_session_timeout = '30s';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""

logging.getLogger("psycopg").setLevel(logging.CRITICAL)  # Each of its complaints also reaches us as an error.


class Pool:
    def __init__(self, url: str) -> None:
        try:
            self._parameters = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's own message would repeat it, password and all.
            raise remote.no_address("it is neither a postgresql:// URL nor key=value pairs") from None
        self.error: RemoteError | None = None
        self._limiter = trio.CapacityLimiter(_MOST_AT_ONCE)
        self._mutex = threading.Lock()
        self._idle: list[Connection] = []
        self._pinned: list[Connection] = []
        self._sockets: dict[Connection, socket.socket] = {}
        """Duplicates, by which a connection can be cut under the thread that waits on it."""

    async def run(
        self, work: Work[_T], seconds: float, first_seconds: float = _ANSWER_SECONDS, *, pinned: bool = False
    ) -> _T:
        """Do `work` in a thread. `pinned` work, one at a time, always gets the same connection.

        Raises RemoteError if the server fails, gives no sign of life in `first_seconds` or takes more than
        `seconds` in all. That is the end of the pool.
        """
        started, token = trio.current_time(), trio.lowlevel.current_trio_token()

        def answered() -> None:
            token.run_sync_soon(setattr, waiting, "deadline", started + seconds)

        with trio.move_on_after(first_seconds) as waiting:
            try:
                return await trio.to_thread.run_sync(
                    self._with_connection,
                    lambda db: work(db, answered),
                    self._pinned if pinned else self._idle,
                    abandon_on_cancel=True,
                    limiter=trio.CapacityLimiter(1) if pinned else self._limiter,
                )
            except psycopg.Error as error:
                raise self._failure(error) from None
        raise self._failure(f"no answer in {trio.current_time() - started:.0f} s")

    def _failure(self, cause: object) -> RemoteError:
        return self.cut(remote.unreachable(one_line(str(cause)))).at("")

    def cut(self, error: RemoteError) -> RemoteError:
        """End all connections. Returns the first cause."""
        with self._mutex:
            self.error = self.error or error
            idle, self._idle, self._pinned = self._idle + self._pinned, [], []
            for duplicate in self._sockets.values():
                with contextlib.suppress(OSError):
                    duplicate.shutdown(socket.SHUT_RDWR)
        for connection in idle:
            self._close(connection)
        return self.error

    def _with_connection(self, work: Callable[[Connection], _T], idle: list[Connection]) -> _T:
        with self._mutex:
            connection = idle.pop() if idle and self.error is None else None
        connection = connection or self._connect()
        try:
            return work(connection)
        finally:
            self._give_back(connection, idle)

    def _give_back(self, connection: Connection, idle: list[Connection]) -> None:
        with self._mutex:
            if self.error is None:
                idle.append(connection)
                return
        self._close(connection)

    def _connect(self) -> Connection:
        if self.error is None:
            connection: Connection = psycopg.connect(
                psycopg.conninfo.make_conninfo("", **self._parameters), autocommit=True
            )
            with self._mutex:
                self._sockets[connection] = socket.socket(fileno=os.dup(connection.fileno()))
            try:
                if self.error is None:
                    connection.execute(_SESSION)
                    return connection
            except psycopg.Error:
                self._close(connection)
                raise
            self._close(connection)
        raise psycopg.OperationalError("the connections have been cut")

    def _close(self, connection: Connection) -> None:
        with self._mutex:
            self._sockets.pop(connection).close()
        connection.close()

    async def listen(
        self, channel: str, heard: Callable[[bytes], None], listening: Callable[[], None], seconds: float
    ) -> NoReturn:
        """Until the server is lost. No change that commits after `listening` is called goes unheard."""
        await self.run(
            lambda connection, answered: None, seconds, seconds
        )  # Now one is idle, unless the connections have been cut.
        with self._mutex:
            connection = self._idle.pop() if self._idle else None
        if connection is None:
            raise self._failure("the connections have been cut")
        try:
            # libpq's own calls never wait, so this connection needs no thread.
            connection.pgconn.send_query(f"LISTEN {channel}".encode())
            with trio.move_on_after(seconds) as subscribing:
                while True:
                    await trio.lowlevel.wait_readable(self._sockets[connection])
                    if _drain(connection, heard):
                        subscribing.deadline = float("inf")
                        listening()
            raise self._failure(f"no answer in {seconds:.0f} s")
        except psycopg.Error as error:
            raise self._failure(error) from None
        finally:
            self._close(connection)


def _drain(connection: Connection, heard: Callable[[bytes], None]) -> bool:
    """Whether a command has just succeeded."""
    link, succeeded = connection.pgconn, False
    link.consume_input()
    while not link.is_busy() and (result := link.get_result()):
        if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
            raise psycopg.OperationalError(result.get_error_message())
        succeeded = True
    while notice := link.notifies():
        heard(notice.extra)
    return succeeded
