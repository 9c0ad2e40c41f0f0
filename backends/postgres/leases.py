"""Letting one machine at a time rewrite a file.

A rewrite is committed at `close`, whose error a shell ignores. So the loser has to fail earlier: a writer
takes the file's lease before its first change. A lease is an advisory lock of the server's, on a connection
of its own. It ends with that connection, which the server cuts once it has been silent for a few seconds.
"""

import contextlib
from collections import Counter

import trio

from backends.postgres.connection import Connection, begin
from backends.postgres.keys import Keys
from backends.postgres.pool import Pool
from backends.postgres.tables import lock_key
from policy import remote
from policy.remote import RemoteError

_WAIT_SECONDS = 1.0
_RETRY_SECONDS = 0.01
_HEARTBEAT_SECONDS = 1.0
# Only in a transaction does every server time a connection out, and a pooler keep its session for us.
_BEGIN = ";".join([*begin(idle_seconds=4), ""])


class Leases:
    def __init__(self, pool: Pool, keys: Keys) -> None:
        self._pool = pool
        self._keys = keys
        self._connection: Connection | None = None
        self._lock = trio.Lock()
        self.held = Counter[str]()
        """How often each path's lease has been taken."""

    async def take(self, path: str) -> None:
        """Take a path's lease, waiting a moment if another machine has it. Raises RemoteError."""
        give_up = trio.current_time() + _WAIT_SECONDS
        while not await self._try(path):
            if trio.current_time() > give_up:
                raise remote.being_rewritten(path)
            await trio.sleep(_RETRY_SECONDS)

    async def _try(self, path: str) -> bool:
        async with self._lock:
            self._connection = self._connection or await self._pool.take_spare()
            locking = f"SELECT pg_try_advisory_lock({lock_key(self._keys, path)})"
            if is_taken := await self._ask(locking if self.held else _BEGIN + locking):
                self.held[path] += 1
            elif not self.held:
                await self._ask("COMMIT")
                self._free_connection()
            return is_taken

    async def give_back(self, path: str) -> None:
        async with self._lock:
            unlocking = f"SELECT pg_advisory_unlock({lock_key(self._keys, path)})"
            with contextlib.suppress(RemoteError):  # The lease has ended with the connection.
                await self._ask(f"{unlocking}; COMMIT" if self.held.total() == 1 else unlocking)
            self.held -= Counter([path])
            self._free_connection()

    def _free_connection(self) -> None:
        if self._connection and not self.held:
            self._pool.give_back(self._connection)
            self._connection = None

    async def keep_alive(self) -> None:
        while True:
            await trio.sleep(_HEARTBEAT_SECONDS)
            async with self._lock:
                if self.held:
                    await self._ask("SELECT true")

    async def _ask(self, statements: str) -> bool:
        """Run them on the leases' connection. Returns whether the last one selects true."""

        def ask(connection: Connection) -> bool:
            last = connection.db.execute(statements.encode()).set_result(-1)
            return last.description is not None and last.fetchone() == (True,)

        return await self._pool.run(ask, on=self._connection)
