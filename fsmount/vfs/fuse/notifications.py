"""The kernel's side of `cache.Kernel`."""

import contextlib
from collections.abc import Callable
from functools import partial

import pyfuse3
import trio

from fsmount.vfs.cache import Event
from fsmount.vfs.fuse.announcing import Announcement, Announcer
from fsmount.vfs.nodes import encode


class Notifications:
    def __init__(self, announcer: Announcer) -> None:
        self._announcer = announcer

    def announce(self, parent: int, name: str, path: str, event: Event) -> None:
        self._announcer.add(Announcement(parent, name, path, event))

    async def keep_announcing(self) -> None:
        await self._announcer.run(partial(self.invalidate_entry, abandon=False))

    def invalidate_attributes(self, number: int) -> bool:
        try:
            pyfuse3.invalidate_inode(number, attr_only=True)
        except OSError:
            return False
        return True

    def store(self, number: int, content: bytes) -> bool:
        try:
            pyfuse3.notify_store(number, 0, content)
        except OSError:
            return False
        return True

    async def invalidate_pages(self, number: int) -> None:
        await _in_own_thread(pyfuse3.invalidate_inode, number, abandon=True)

    async def invalidate_entry(self, parent: int, *names: str, abandon: bool) -> None:
        def invalidate() -> None:
            for name in names:
                with contextlib.suppress(OSError):
                    pyfuse3.invalidate_entry(parent, encode(name))

        await _in_own_thread(invalidate, abandon=abandon)


async def _in_own_thread(call: Callable[..., None], *arguments: object, abandon: bool) -> None:
    """Not one from the common pool: it may wait for a request that needs one of those."""
    with contextlib.suppress(OSError):
        await trio.to_thread.run_sync(
            call, *arguments, abandon_on_cancel=abandon, limiter=trio.CapacityLimiter(1)
        )
