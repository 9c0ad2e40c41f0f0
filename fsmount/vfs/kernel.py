"""Telling the kernel that what it has cached is out of date."""

import contextlib
from collections.abc import Callable

import pyfuse3
import trio

from fsmount.vfs.nodes import Node


def forget_attributes(node: Node) -> None:
    """Safe in a handler: unlike dropping pages or names, it takes no lock that a request holds."""
    if node.lookups:
        with contextlib.suppress(OSError):
            pyfuse3.invalidate_inode(node.number, attr_only=True)


def fill_pages(node: Node, content: bytes) -> bool:
    """Only while nobody has the file open: it waits for the pages, which a read or write under way holds."""
    try:
        pyfuse3.notify_store(node.number, 0, content)
    except OSError:
        return False
    return True


async def _notify(call: Callable[..., None], *arguments: object, abandon: bool) -> None:
    """In a thread that is not from the common pool: it may wait for a request that needs one of those."""
    with contextlib.suppress(OSError):
        await trio.to_thread.run_sync(
            call, *arguments, abandon_on_cancel=abandon, limiter=trio.CapacityLimiter(1)
        )


async def forget_pages(node: Node) -> None:
    """Never call this from a handler: it waits for reads and writes under way."""
    if node.lookups:
        await _notify(pyfuse3.invalidate_inode, node.number, abandon=True)


def forget_pages_soon(node: Node) -> None:
    """Safe in a handler, since it happens afterwards."""
    trio.lowlevel.spawn_system_task(forget_pages, node)


async def forget_name(parent: Node, name: str, *, abandon: bool = False) -> None:
    """Never call this from a handler: it waits for requests in `parent` to be answered.

    `abandon` is for a task that may outlive the answering of requests.
    """
    if parent.lookups:
        await _notify(pyfuse3.invalidate_entry, parent.number, encode(name), abandon=abandon)


def encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def decode(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")
