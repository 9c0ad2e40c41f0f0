"""One connection to the server. The pool does its blocking work in a thread."""

import configparser
import contextlib
import logging
import os
import re
import select
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.errors import InsufficientPrivilege, InvalidSchemaName, RaiseException, ReadOnlySqlTransaction

from backends.postgres import schema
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
_MOST_QUEUED_BYTES, _STATEMENT_BYTES = 4 << 20, 4096
# Waiting for notifications is not being idle. This one outlasts a transaction, so it is only for a session
# that is ours alone. Servers before 14 lack the setting.
NO_IDLE_TIMEOUT = """SELECT set_config('idle_session_timeout', '0', false)
    WHERE current_setting('idle_session_timeout', true) <> '0'"""

logging.getLogger("psycopg").setLevel(logging.CRITICAL)  # Each of its complaints also reaches us as an error.


def conninfo_of(url: str, variables: Mapping[str, str]) -> str:
    """The URL as libpq's key=value pairs, with what libpq would take from `variables`. Raises RemoteError."""
    options = psycopg.pq.Conninfo.get_defaults()
    keywords = {one.envvar.decode(): one.keyword.decode() for one in options if one.envvar}
    implied = {keywords[name]: value for name, value in variables.items() if name in keywords}
    try:
        given = conninfo_to_dict(url)
        if service := given.get("service", implied.get("service")):  # Its settings come before the variables.
            services = configparser.ConfigParser(interpolation=None, strict=False)
            with contextlib.suppress(configparser.Error, UnicodeError):  # Then libpq finds no such service.
                services.read(variables.get("PGSERVICEFILE", os.path.expanduser("~/.pg_service.conf")))
            if services.has_section(str(service)):
                given = {**services[str(service)], **given, "service": None}
        return make_conninfo("", **{**implied, **_DEFAULTS, **given})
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
    if "row-level security" in detail:
        return remote.row_security(detail)
    is_forbidden = isinstance(error, InsufficientPrivilege | InvalidSchemaName | ReadOnlySqlTransaction)
    if is_forbidden or "permission denied" in detail:
        return remote.not_allowed(detail)
    is_refusal = isinstance(error, psycopg.IntegrityError | psycopg.DataError | RaiseException)
    return (remote.statement_refused if is_refusal else remote.unreachable)(detail)


def begin(isolation: str = "READ COMMITTED", idle_seconds: int = 30) -> list[str]:
    """Statements that begin a transaction whose commit is on the server's disk.

    It makes the settings that slotfs needs, whatever the defaults are. They end with it, since a transaction
    pooler lends one session to many applications in turn.

    The server ends it after `idle_seconds` of silence, so that a frozen machine does not keep the others
    waiting. The pool gives up before the other two limits, which only clear away abandoned queries. A lease
    lasts as long as its file is open, so it must have no `transaction_timeout`, which is new in 17.
    """
    limits = f"""SELECT set_config('idle_in_transaction_session_timeout', '{idle_seconds}s', true),
    set_config('statement_timeout', '5min', true), set_config('lock_timeout', '90s', true),
    (SELECT set_config('transaction_timeout', '0', true)
        WHERE current_setting('transaction_timeout', true) <> '0'),
    (SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off')"""
    return [f"BEGIN ISOLATION LEVEL {isolation}", limits]


def _weight(value: object) -> int:
    """About how many bytes a statement's parameter takes."""
    if isinstance(value, list):
        return sum(map(_weight, value))
    return len(value) if isinstance(value, bytes) else 32


class Connection:
    def __init__(self, conninfo: str) -> None:
        """Connect. Blocks."""
        self.db: psycopg.Connection[tuple[Any, ...]] = psycopg.connect(conninfo, autocommit=True)
        self.socket = socket.socket(fileno=os.dup(self.db.fileno()))
        """A duplicate, through which the connection can be shut down while a thread waits on it."""
        self.is_pooled = True
        """Whether a pooler stands between it and the server."""
        self.has_files = self.has_versions = False
        """Which tables there were on connecting."""
        self.is_taken = True
        self.is_working = False
        """While a thread uses `db`, nobody else may. The thread may outlast a caller who was cancelled."""
        self.since = 0.0
        """When its work last began or ended."""
        self.on_answer: Callable[[], None] = lambda: None
        """Called in the thread when the server has shown that it is alive."""
        self._queued: list[tuple[str, Sequence[object] | None, Rows]] = []
        self._queued_bytes = 0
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
        query = f"SELECT {is_direct}, {schema.PRESENCE}, ({NO_IDLE_TIMEOUT} AND {is_direct})"
        ((direct, self.has_files, self.has_versions, _),) = self.db.execute(query.encode())
        self.is_pooled = not direct
        if self.is_pooled:
            self.db.prepare_threshold = None  # The next transaction may get another session.

    def session_id(self) -> int:
        """The process id of the server's session that answers just now. Blocks."""
        ((pid,),) = self.db.execute("SELECT pg_backend_pid()")
        return int(pid)

    def later(self, query: str, values: Sequence[object] | None = None) -> Rows:
        """Queue a statement, to share a round trip with others. Its rows are filled in by `send`."""
        rows: Rows = []
        self._queued.append((query, values, rows))
        self._queued_bytes += _STATEMENT_BYTES + sum(map(_weight, values or ()))
        if self._queued_bytes > _MOST_QUEUED_BYTES:
            self.send()
        return rows

    def send(self) -> None:
        if not self._queued:
            return
        queued, self._queued, self._queued_bytes = self._queued, [], 0
        with self.db.pipeline():
            cursors = [self.db.execute(query.encode(), values, binary=True) for query, values, _ in queued]
        for cursor, (_, _, rows) in zip(cursors, queued, strict=True):
            rows += cursor.fetchall() if cursor.description is not None else ()
        self.on_answer()

    def rows(self, query: str, values: Sequence[object] | None = None) -> Rows:
        rows = self.later(query, values)
        self.send()
        return rows

    @contextlib.contextmanager
    def transaction(self, isolation: str = "READ COMMITTED", *, roll_back: bool = False) -> Iterator[None]:
        """Unlike psycopg's own, it begins and commits with no round trips of its own, and does not nest."""
        assert self.db.info.transaction_status != psycopg.pq.TransactionStatus.INTRANS
        for statement in begin(isolation):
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
