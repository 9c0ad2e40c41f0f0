"""Work that nobody waits for. A task that fails is logged, and ends nothing else."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

import trio

log = logging.getLogger(__name__)
_T = TypeVar("_T")
Task = Callable[..., Awaitable[object]]


async def logging_errors(task: Task, *arguments: object) -> None:
    try:
        await task(*arguments)
    except Exception:
        log.exception("%s failed", getattr(task, "__qualname__", task))


def spawn(task: Task, *arguments: object) -> None:
    """Start a task that may last until the event loop ends."""
    trio.lowlevel.spawn_system_task(logging_errors, task, *arguments)  # noqa: TID251


class Worker(Generic[_T]):
    """Gathers marked items, and works them off in the background, one batch at a time.

    A batch begins once nothing has been marked for `quiet` seconds, or after `longest` at the latest.
    """

    def __init__(
        self, work: Callable[[set[_T]], Awaitable[object]], *, quiet: float = 0, longest: float = math.inf
    ) -> None:
        self._work, self._quiet, self._longest = work, quiet, longest
        self.marked: set[_T] = set()
        self.under_way: set[_T] = set()
        self.busy_since: float | None = None
        self._first = self._last = 0.0
        self._is_running = False
        self._hurry, self._next_done, self._done = trio.Event(), trio.Event(), trio.Event()

    def mark(self, items: Iterable[_T]) -> None:
        self._last = trio.current_time()
        self._first = self._first if self.marked else self._last
        self.marked.update(items)
        if self.marked and not self._is_running:
            self._is_running = True
            spawn(self._run)

    async def flush(self) -> None:
        """Wait until all that has been marked so far is done, without waiting for quiet."""
        if self.marked:
            self._hurry.set()
            await self._next_done.wait()
        elif self.busy_since is not None:
            await self._done.wait()

    async def _run(self) -> None:
        while self.marked:
            while not self._hurry.is_set() and trio.current_time() < self._due():
                with trio.move_on_at(self._due()):
                    await self._hurry.wait()
            self.under_way, self.marked, self.busy_since = self.marked, set(), trio.current_time()
            self._done, self._next_done, self._hurry = self._next_done, trio.Event(), trio.Event()
            await logging_errors(self._work, self.under_way)
            self.under_way, self.busy_since = set(), None
            self._done.set()
        self._is_running = False

    def _due(self) -> float:
        return min(self._last + self._quiet, self._first + self._longest)


class Timer:
    def __init__(self, seconds: Callable[[], float], *tasks: Task) -> None:
        self._seconds = seconds
        self._tasks = tasks
        self._wait = trio.CancelScope()
        self._waits_for = 0.0

    async def run(self) -> None:
        """Run the tasks at once, and again after each pause."""
        while True:
            for task in self._tasks:
                await logging_errors(task)
            self._waits_for = self._seconds()
            with trio.CancelScope() as self._wait:
                await trio.sleep(self._waits_for)

    async def reconsider(self, _config: object) -> None:
        """Cut the pause short if its length has been changed."""
        if self._seconds() != self._waits_for:
            self._wait.cancel()
