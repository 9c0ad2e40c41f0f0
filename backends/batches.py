"""Splitting long work, so that no step takes much time or memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from policy.units import MIB

_T = TypeVar("_T")
BATCH_ITEMS = 1000


def in_batches(
    items: Iterable[_T],
    size_of: Callable[[_T], int] = lambda item: 0,
    *,
    full_items: int = BATCH_ITEMS,
    full_bytes: int = 4 * MIB,
) -> Iterator[list[_T]]:
    """A batch ends once it is full by either measure. By default it is worth a round trip to a server."""
    batch: list[_T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if len(batch) >= full_items or total >= full_bytes:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
