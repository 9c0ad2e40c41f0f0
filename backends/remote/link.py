"""One connection to the server. Its blocking work goes to a thread, so that a server that hangs holds up
nothing else."""

import contextlib
import logging
import os
import select
import socket

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from backends.remote.tables import Connection
from policy import remote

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
# Waiting for notices is not being idle. Servers before 14 have no limit on that.
_SESSION = b"""SET default_transaction_isolation = 'read committed';
SET idle_in_transaction_session_timeout = '30s';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
SELECT set_config('idle_session_timeout', '0', false)
    WHERE current_setting('idle_session_timeout', true) <> '0'"""

logging.getLogger("psycopg").setLevel(logging.CRITICAL)  # Each of its complaints also reaches us as an error.


def address_of(url: str) -> str:
    """Raises RemoteError."""
    try:
        return make_conninfo("", **_DEFAULTS | conninfo_to_dict(url))
    except psycopg.Error:
        # libpq's own message would repeat it, password and all.
        raise remote.no_address("it is neither a postgresql:// URL nor key=value pairs") from None


class Link:
    def __init__(self, address: str) -> None:
        """Blocks."""
        self.db: Connection = psycopg.connect(address, autocommit=True)
        self.socket = socket.socket(fileno=os.dup(self.db.fileno()))
        """A duplicate, by which the connection can be cut under the thread that waits on it."""
        self.is_pooled = True
        self.is_taken = True
        self.is_working = False
        """Then only its thread may touch `db`. That may outlast a caller who was cancelled."""
        self.since = 0.0
        """When its work last began or ended."""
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
        greeted = self.db.info.backend_pid
        self.is_pooled = self.db.execute("SELECT pg_backend_pid()").fetchone() != (greeted,)
        if self.is_pooled:
            self.db.prepare_threshold = None  # The next transaction may get another session.
        self.db.execute(_SESSION)

    def notices(self) -> list[bytes]:
        """Those that have come since the last call. It never waits."""
        self.db.pgconn.consume_input()
        self._notices.extend(iter(self.db.pgconn.notifies, None))
        payloads = [notice.extra for notice in self._notices]
        self._notices.clear()
        return payloads

    def cut(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.socket.close()
        self.db.close()
