"""One connection to the server. The pool does its blocking work in a thread."""

import contextlib
import logging
import os
import select
import socket
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from backends.remote import settings
from policy import remote

_DEFAULTS = {
    "client_encoding": "UTF8",
    "connect_timeout": "10",
    "fallback_application_name": "slotfs",
    # A peer that vanishes without a word is noticed within half a minute.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}

logging.getLogger("psycopg").setLevel(logging.CRITICAL)  # Each of its complaints also reaches us as an error.


def conninfo_of(url: str) -> str:
    """The URL as libpq's key=value pairs, with our defaults. Raises RemoteError."""
    try:
        return make_conninfo("", **_DEFAULTS | conninfo_to_dict(url))
    except psycopg.Error:
        # libpq's own message would repeat it, password and all.
        raise remote.no_address("it is neither a postgresql:// URL nor key=value pairs") from None


class Connection:
    def __init__(self, conninfo: str) -> None:
        """Connect. Blocks."""
        self.db: psycopg.Connection[tuple[Any, ...]] = psycopg.connect(conninfo, autocommit=True)
        self.socket = socket.socket(fileno=os.dup(self.db.fileno()))
        """A duplicate, through which the connection can be shut down while a thread waits on it."""
        self.is_pooled = True
        """Whether a pooler stands between it and the server."""
        self.is_taken = True
        self.is_working = False
        """While a thread uses `db`, nobody else may. The thread may outlast a caller who was cancelled."""
        self.since = 0.0
        """When its work last began or ended."""
        self.on_begin: Callable[[], None] = lambda: None
        """Called in the thread when a transaction has begun, which shows that the server is alive."""
        self._notices: list[psycopg.pq.PGnotify] = []
        self.db.pgconn.notify_handler = self._notices.append

    @property
    def is_free(self) -> bool:
        return not (self.is_taken or self.is_working)

    @property
    def has_input(self) -> bool:
        waiting = select.poll()
        waiting.register(self.socket, select.POLLIN)
        return bool(waiting.poll(0))

    def set_up(self) -> None:
        """Blocks."""
        # A pooler greets us with a process id of its own invention.
        self.is_pooled = self.session_id() != self.db.info.backend_pid
        if self.is_pooled:
            self.db.prepare_threshold = None  # The next transaction may get another session.
        else:
            self.db.execute(settings.NO_IDLE_TIMEOUT)

    def session_id(self) -> int:
        """The process id of the server's session that answers just now. Blocks."""
        ((pid,),) = self.db.execute("SELECT pg_backend_pid()")
        return int(pid)

    @contextlib.contextmanager
    def transaction(self, isolation: str = "READ COMMITTED", *, roll_back: bool = False) -> Iterator[None]:
        """Unlike psycopg's own, it begins and makes our settings in one round trip, and does not nest."""
        assert self.db.info.transaction_status != psycopg.pq.TransactionStatus.INTRANS
        self.db.execute(settings.begin(isolation).encode())
        try:
            self.on_begin()
            yield
            if not roll_back:
                self.db.commit()
        finally:
            if not self.db.closed:
                self.db.rollback()  # After a commit, this sends nothing.

    def notices(self) -> list[bytes]:
        """The payloads of the notifications that have come since the last call. It never waits."""
        self.db.pgconn.consume_input()
        self._notices.extend(iter(self.db.pgconn.notifies, None))
        payloads = [notice.extra for notice in self._notices]
        self._notices.clear()
        return payloads

    def close(self) -> None:
        """If a thread is at work, this only makes that work fail. Call it again once the thread is done."""
        if self.is_working:
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
        else:
            self.socket.close()
            self.db.close()
