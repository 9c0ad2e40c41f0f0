"""Listening for notifications, and knowing whether they arrive. Behind a transaction pooler none does."""

import contextlib
from collections.abc import Callable

import trio

from backends.postgres.connection import NO_IDLE_TIMEOUT, Connection
from backends.postgres.keys import Keys
from backends.postgres.pool import Pool
from backends.postgres.tables import channel_of, write_notice
from policy.remote import RemoteError

_ECHO_SECONDS = 3.0
_TEST_EVERY_SECONDS = 30.0
_RETRY_SECONDS = 1.0
_SESSION_CHECKS = 5


class NotifyProbe:
    """It sends itself a notice that names no path, which other machines ignore."""

    def __init__(
        self, pool: Pool, keys: Keys, list_soon: Callable[[], None], is_idle: Callable[[], bool]
    ) -> None:
        """`list_soon` is called whenever notifications may have been missed."""
        self._pool = pool
        self._keys, self._is_idle = keys, is_idle
        self._list_soon = list_soon
        self.works: bool | None = None
        """None until the first test is over."""
        self._is_listening = self._is_session_shared = False
        self._sent = ""
        self._has_echoed, self._wants_test = trio.Event(), trio.Event()

    def listen(self, main: Connection) -> None:
        """Queue the statements, and a first test. Only on a session that no other application shares."""
        self._sent, self._is_listening = write_notice(self._keys, "", ()), True
        main.later(NO_IDLE_TIMEOUT)
        main.later(f"LISTEN {channel_of(self._keys)}")
        main.later("SELECT pg_notify(%s, %s)", [channel_of(self._keys), self._sent])

    def heard(self, notice: bytes) -> None:
        if notice == self._sent.encode():
            self._has_echoed.set()

    def test_soon(self) -> None:
        self._wants_test.set()

    async def keep_testing(self) -> None:
        if self._has_echoed.is_set():
            self.works = True
            await self._pause(_TEST_EVERY_SECONDS)
        while not self._is_session_shared:
            self._wants_test = trio.Event()
            worked, verdict = self.works, await self._test()
            self.works = bool(worked) if verdict is None else verdict
            if self.works != (worked is not False):
                self._list_soon()
            await self._pause(_RETRY_SECONDS if verdict is None else _TEST_EVERY_SECONDS)

    async def _pause(self, seconds: float) -> None:
        while not self._wants_test.is_set():
            with trio.move_on_after(seconds):
                await self._wants_test.wait()
            if not self._is_idle():
                return

    async def _test(self) -> bool | None:
        """Whether a notification arrives. None if that takes a spare connection, and there is none.

        Behind a pooler a spare sends, and the main connection stays idle: a shared session would hear itself.
        """
        pool = self._pool
        try:
            spare = await pool.take_spare() if pool.main.is_pooled else None
        except RemoteError:
            return None
        with contextlib.ExitStack() as taken:
            try:
                taken.callback(pool.give_back, main := await pool.take_main())
                if spare and not self._is_listening:
                    self._is_session_shared = not await self._have_own_sessions(main, spare)
                    if self._is_session_shared:
                        return False
                    self.listen(main)
                    await pool.run(lambda one: one.send(), on=main)
                    self._list_soon()
                self._sent, self._has_echoed = write_notice(self._keys, "", ()), trio.Event()
                values = [channel_of(self._keys), self._sent]
                await pool.run(
                    lambda one: one.db.execute("SELECT pg_notify(%s, %s)", values), on=spare or main
                )
            finally:
                if spare:
                    pool.give_back(spare)
            with trio.move_on_after(_ECHO_SECONDS):
                await self._has_echoed.wait()
            pool.deliver_notices()  # The time may have run out because this machine stood still.
            return self._has_echoed.is_set()

    async def _have_own_sessions(self, main: Connection, spare: Connection) -> bool:
        """Whether the pooler is in session mode, which it does not tell.

        In transaction mode it gives one session to both connections, or several to one of them.
        """
        owners: dict[int, Connection] = {}
        for connection in [main, main, spare] * _SESSION_CHECKS:
            session = await self._pool.run(lambda one: one.session_id(), on=connection)
            if owners.setdefault(session, connection) is not connection or len(owners) > 2:
                return False
        return True
