"""One connection to the server. The pool does its blocking work in a thread."""

import contextlib
import logging
import os
import re
import select
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.errors import InsufficientPrivilege, InvalidSchemaName, ReadOnlySqlTransaction

from backends.postgres import settings
from policy import remote
from policy.remote import RemoteError
from policy.text import one_line

Rows = list[tuple[Any, ...]]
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
# Whether the files' tables exist, whether the log is kept, and whether this role could add it.
_PRESENCE = """to_regclass('slotfs_format') IS NOT NULL,
    (SELECT count(*) = 2 FROM pg_trigger WHERE tgname = 'slotfs_keep'
        AND tgrelid IN (to_regclass('slotfs_entries'), to_regclass('slotfs_pieces'))),
    (SELECT pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE')
        AND NOT current_setting('default_transaction_read_only')::boolean
        FROM pg_class WHERE oid = to_regclass('slotfs_entries'))"""

logging.getLogger("psycopg").setLevel(logging.CRITICAL)  # Each of its complaints also reaches us as an error.


def conninfo_of(url: str) -> str:
    """The URL as libpq's key=value pairs, with our defaults. Raises RemoteError."""
    try:
        return make_conninfo("", **_DEFAULTS | conninfo_to_dict(url))
    except psycopg.Error:
        # libpq's own message would repeat it, password and all.
        raise remote.no_address("it is neither a postgresql:// URL nor key=value pairs") from None


def explained(error: psycopg.Error) -> RemoteError:
    """A refused login has no SQLSTATE in libpq, so it is told by its words."""
    detail = one_line(str(error))
    if re.search(r'authentication failed|no password supplied|role ".*" (does|is) not|pg_hba', detail):
        return remote.login_refused(detail)
    if re.search(r'database ".*" does not exist|no such database', detail):
        return remote.no_address(detail)
    is_forbidden = isinstance(error, InsufficientPrivilege | InvalidSchemaName | ReadOnlySqlTransaction)
    return (remote.not_allowed if is_forbidden or "permission denied" in detail else remote.unreachable)(
        detail
    )


class Connection:
    def __init__(self, conninfo: str) -> None:
        """Connect. Blocks."""
        self.db: psycopg.Connection[tuple[Any, ...]] = psycopg.connect(conninfo, autocommit=True)
        self.socket = socket.socket(fileno=os.dup(self.db.fileno()))
        """A duplicate, through which the connection can be shut down while a thread waits on it."""
        self.is_pooled = True
        """Whether a pooler stands between it and the server."""
        self.has_files = self.has_log = self.may_add_log = False
        """Which tables there were on connecting."""
        self.is_taken = True
        self.is_working = False
        """While a thread uses `db`, nobody else may. The thread may outlast a caller who was cancelled."""
        self.since = 0.0
        """When its work last began or ended."""
        self.on_answer: Callable[[], None] = lambda: None
        """Called in the thread when the server has shown that it is alive."""
        self._queued: list[tuple[str, Sequence[object] | None, Rows]] = []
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
        is_direct = f"pg_backend_pid() = {self.db.info.backend_pid}"
        query = f"SELECT {is_direct}, {_PRESENCE}, ({settings.NO_IDLE_TIMEOUT} AND {is_direct})"
        ((direct, self.has_files, self.has_log, self.may_add_log, _),) = self.db.execute(query.encode())
        self.is_pooled = not direct
        if self.is_pooled:
            self.db.prepare_threshold = None  # The next transaction may get another session.

    def table_presence(self) -> tuple[Any, ...]:
        """`has_files`, `has_log` and `may_add_log` as they are now. Blocks."""
        return self.rows(f"SELECT {_PRESENCE}")[0]

    def session_id(self) -> int:
        """The process id of the server's session that answers just now. Blocks."""
        ((pid,),) = self.db.execute("SELECT pg_backend_pid()")
        return int(pid)

    def later(self, query: str, values: Sequence[object] | None = None) -> Rows:
        """Queue a statement, to share a round trip with others. Its rows are filled in by `send`."""
        self._queued.append((query, values, []))
        return self._queued[-1][2]

    def send(self) -> None:
        if not self._queued:
            return
        queued, self._queued = self._queued, []
        with self.db.pipeline():
            cursors = [self.db.execute(query.encode(), values, binary=True) for query, values, _ in queued]
        for cursor, (_, _, rows) in zip(cursors, queued, strict=True):
            rows += cursor.fetchall() if cursor.description else ()
        self.on_answer()

    def rows(self, query: str, values: Sequence[object] | None = None) -> Rows:
        rows = self.later(query, values)
        self.send()
        return rows

    @contextlib.contextmanager
    def transaction(self, isolation: str = "READ COMMITTED", *, roll_back: bool = False) -> Iterator[None]:
        """Unlike psycopg's own, it begins and commits with no round trips of its own, and does not nest."""
        assert self.db.info.transaction_status != psycopg.pq.TransactionStatus.INTRANS
        for statement in settings.begin(isolation):
            self.later(statement)
        try:
            yield
            if not roll_back:
                self.rows("COMMIT")
        finally:
            self._queued.clear()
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
            with contextlib.suppress(OSError):  # The connection has ended already.
                self.socket.shutdown(socket.SHUT_RDWR)
        else:
            self.socket.close()
            self.db.close()
