"""The daemon's tasks beside the filesystem, and its timers."""

import logging
from collections.abc import Awaitable, Callable

import trio

log = logging.getLogger(__name__)

Task = Callable[..., Awaitable[object]]


class Background:
    """A task that fails is logged, and ends nothing else."""

    nursery: trio.Nursery

    def spawn(self, task: Task, *arguments: object) -> None:
        self.nursery.start_soon(_logging_errors, task, *arguments)


class Timer:
    def __init__(self, seconds: Callable[[], float], *tasks: Task) -> None:
        self._seconds = seconds
        self._tasks = tasks
        self._wait = trio.CancelScope()
        self._waits_for = 0.0

    async def run(self) -> None:
        """The tasks at once, and again after each pause."""
        while True:
            for task in self._tasks:
                await _logging_errors(task)
            self._waits_for = self._seconds()
            with trio.CancelScope() as self._wait:
                await trio.sleep(self._waits_for)

    async def reconsider(self, _config: object) -> None:
        """Cut the pause short if its length has been changed."""
        if self._seconds() != self._waits_for:
            self._wait.cancel()


async def _logging_errors(task: Task, *arguments: object) -> None:
    try:
        await task(*arguments)
    except Exception:
        log.exception("%s failed", task.__name__)
