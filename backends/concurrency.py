"""Waiting for several slots or servers at once, so that the waits do not add up."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import trio

_T = TypeVar("_T")
_R = TypeVar("_R")


async def concurrently(task: Callable[[_T], Awaitable[_R]], items: Iterable[_T]) -> list[_R]:
    """The task's result for each item. The first error ends them all, and is raised as it is."""
    results: dict[int, _R] = {}

    async def run(number: int, item: _T) -> None:
        results[number] = await task(item)

    try:
        async with trio.open_nursery() as nursery:
            for number, item in enumerate(items):
                nursery.start_soon(run, number, item)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [results[number] for number in range(len(results))]
