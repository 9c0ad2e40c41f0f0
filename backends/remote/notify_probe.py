"""Knowing whether notices arrive. Behind a transaction pooler, `LISTEN` succeeds and none ever does."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import trio

from backends.remote.keys import Keys
from backends.remote.tables import channel_of, write_notice
from policy.remote import RemoteError

if TYPE_CHECKING:
    from backends.remote.pool import Pool

_ECHO_SECONDS = 3.0
_TEST_EVERY_SECONDS = 30.0
_RETRY_SECONDS = 1.0


class NotifyProbe:
    """It sends itself a notice that names no path, which other machines pass over."""

    def __init__(self, pool: "Pool", keys: Keys) -> None:
        self._pool = pool
        self._keys = keys
        self.works: bool | None = None
        """None until the first test is over."""
        self._sent = ""
        self._has_echoed, self._wants_test = trio.Event(), trio.Event()

    async def listen(self) -> None:
        """Before there is a spare, and so on the first connection."""
        command = f"LISTEN {channel_of(self._keys)}".encode()
        await self._pool.run(lambda main: main.db.execute(command))

    def heard(self, notice: bytes) -> None:
        if notice == self._sent.encode():
            self._has_echoed.set()

    def test_soon(self) -> None:
        self._wants_test.set()

    async def keep_testing(self, changed: Callable[[], None]) -> NoReturn:
        """`changed` is told when notices turn out not to arrive, and when they do again."""
        while True:
            self._wants_test = trio.Event()
            worked, verdict = self.works, await self._test()
            self.works = bool(worked) if verdict is None else verdict
            if self.works != (worked is not False):
                changed()
            with trio.move_on_after(_RETRY_SECONDS if verdict is None else _TEST_EVERY_SECONDS):
                await self._wants_test.wait()

    async def _test(self) -> bool | None:
        """None if it cannot be made.

        A pooler may lend the listening session to whoever works. So there a spare sends, and the first
        connection stays idle until the notice is in.
        """
        pool = self._pool
        self._sent, self._has_echoed = write_notice(self._keys, "", ()), trio.Event()
        values = [channel_of(self._keys), self._sent]
        with contextlib.ExitStack() as taken:
            try:
                spare = await pool.take_spare() if pool.main.is_pooled else None
            except RemoteError:
                return None
            try:
                taken.callback(pool.give_back, main := await pool.take_main())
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
