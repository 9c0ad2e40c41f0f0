"""Sharing connections to the server, which may allow few.

The first hears the notices, and is enough for all but a lease. Spares are opened while work waits, and closed
soon after. One that is refused costs nothing but time, while a failure of one in use ends them all.
"""

import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

import psycopg
import trio

from backends.remote.link import Link, address_of
from backends.remote.tables import Connection
from policy import remote
from policy.remote import RemoteError
from policy.text import one_line

if TYPE_CHECKING:
    from outcome import Outcome

_T = TypeVar("_T")

Work = Callable[[Connection, Callable[[], None]], _T]
"""Gets a connection, and a function to call at the server's first answer."""

_ANSWER_SECONDS = 5.0
_CONNECT_SECONDS = 20.0
_MOST = 7
_QUEUE_SECONDS = 0.02
_RETRY_SECONDS = 0.5
# Shorter than anyone waits for a spare, so that another memory or machine can have its place.
_SPARE_SECONDS = 1.0


class Pool:
    _heard: Callable[[bytes], None]

    def __init__(self, url: str) -> None:
        self._address = address_of(url)
        self.error: RemoteError | None = None
        self._links: list[Link] = []
        self._queue = trio.Lock()
        self._change, self._wants_spare = trio.Event(), trio.Event()
        self._refusal = ""

    async def open(self, heard: Callable[[bytes], None]) -> None:
        """Make the first connection. Raises RemoteError."""
        self._heard = heard
        with trio.move_on_after(_CONNECT_SECONDS):
            try:
                return await self._add()
            except psycopg.Error as error:
                raise self._failure(error) from None
        raise self._failure(f"no answer in {_CONNECT_SECONDS:.0f} s")

    @property
    def is_pooled(self) -> bool:
        """Whether a pooler stands before the server."""
        return any(link.is_pooled for link in self._links[:1])

    @property
    def busy_since(self) -> float:
        """Notices are held back while the first connection works."""
        return self._links[0].since if self._links and self._links[0].is_working else math.inf

    async def run(
        self,
        work: Work[_T],
        seconds: float,
        first_seconds: float = _ANSWER_SECONDS,
        *,
        on: Link | None = None,
    ) -> _T:
        """Do `work` in a thread, `on` a connection that the caller has taken, or the next that is free.

        Raises RemoteError if the server fails, gives no sign of life in `first_seconds` or takes more than
        `seconds` in all. That is the end of the pool. The wait for a connection does not count.
        """
        link = on or await self._take_any()
        started, token = trio.current_time(), trio.lowlevel.current_trio_token()

        def answered() -> None:
            token.run_sync_soon(setattr, waiting, "deadline", started + seconds)

        try:
            with trio.move_on_after(first_seconds) as waiting:
                return await self._in_thread(link, lambda: work(link.db, answered))
            raise self._failure(f"no answer in {trio.current_time() - started:.0f} s")
        except psycopg.Error as error:
            raise self._failure(error) from None
        finally:
            if on is None:
                self.give_back(link)

    async def _in_thread(self, link: Link, work: Callable[[], _T]) -> _T:
        """Not trio's `to_thread`, which would not tell when work that was abandoned is over."""
        self._require_open()
        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        results: list[Outcome[_T]] = []

        def finish() -> None:
            link.is_working, link.since = False, trio.current_time()
            if self.error is not None:
                link.close()
            elif link is self._links[0] and not link.db.closed:
                self.pass_notices_on()
            done.set()
            self._wake()

        def deliver(result: "Outcome[_T]") -> None:
            results.append(result)
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(finish)

        link.is_working, link.since = True, trio.current_time()
        trio.lowlevel.start_thread_soon(work, deliver)
        await done.wait()
        return results[0].unwrap()

    async def _take_any(self) -> Link:
        grow_at = trio.current_time() + _QUEUE_SECONDS
        async with self._queue:
            with trio.move_on_at(grow_at):
                return await self._take(slice(None), grow=False)
            return await self._take(slice(None), grow=True)

    async def take_first(self) -> Link:
        return await self._take(slice(1), grow=False)

    async def take_spare(self) -> Link:
        """Raises RemoteError, and the pool goes on, if none is to be had."""
        with trio.move_on_after(_ANSWER_SECONDS):
            return await self._take(slice(1, None), grow=True)
        raise remote.no_spare_connection(self._refusal)

    async def _take(self, among: slice, *, grow: bool) -> Link:
        while True:
            self._require_open()
            # All that a server says to an idle spare is goodbye.
            self._close_spares(lambda link: link.has_input)
            for link in self._links[among]:
                if link.is_free:
                    link.is_taken = True
                    return link
            if grow:
                self._wants_spare.set()
            await self._change.wait()

    def give_back(self, link: Link) -> None:
        link.is_taken = False
        self._wake()

    def _wake(self) -> None:
        self._change.set()
        self._change = trio.Event()

    async def _add(self) -> None:
        link = await trio.to_thread.run_sync(
            Link, self._address, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
        if self.error is not None:
            link.close()
            raise self.error.at("")
        self._links.append(link)
        try:
            await self._in_thread(link, link.set_up)  # A pooler that is full keeps us waiting here.
        except psycopg.Error:
            if link in self._links:
                self._links.remove(link)
                link.close()
            raise
        self.give_back(link)

    async def keep_adding_spares(self) -> NoReturn:
        while True:
            await self._wants_spare.wait()
            try:
                if len(self._links) < _MOST:
                    await self._add()
                    self._refusal = ""
            except psycopg.Error as error:
                self._refusal = one_line(str(error))
                await trio.sleep(_RETRY_SECONDS)
                self._wake()  # Whoever still waits will ask again.
            self._wants_spare = trio.Event()

    async def keep_closing_spares(self) -> NoReturn:
        while True:
            while len(self._links) < 2:
                await self._change.wait()
            await trio.sleep(_RETRY_SECONDS)
            self._close_spares(lambda link: trio.current_time() > link.since + _SPARE_SECONDS)

    def _close_spares(self, is_due: Callable[[Link], bool]) -> None:
        for link in self._links[1:]:
            if link.is_free and is_due(link):
                self._links.remove(link)
                link.close()

    async def keep_listening(self) -> NoReturn:
        while True:
            self._require_open()
            if self._links[0].is_working:
                await self._change.wait()
                continue
            with contextlib.suppress(trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._links[0].socket)
            self.pass_notices_on()

    def pass_notices_on(self) -> None:
        try:
            for notice in self._links[0].notices() if self._links and self.busy_since == math.inf else ():
                self._heard(notice)
        except psycopg.Error as error:
            self._failure(error)

    def _require_open(self) -> None:
        if self.error is not None:
            raise self.error.at("")

    def _failure(self, cause: object) -> RemoteError:
        return self.cut(remote.unreachable(one_line(str(cause)))).at("")

    def cut(self, error: RemoteError) -> RemoteError:
        """End all connections. Returns the first cause."""
        self.error = self.error or error
        links, self._links = self._links, []
        for link in links:
            trio.lowlevel.notify_closing(link.socket)
            if link.is_working:
                link.cut()
            else:
                link.close()
        self._wake()
        return self.error
