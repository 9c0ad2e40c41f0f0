"""Folders, texts and links that exist only in the daemon."""

import errno
import os
import stat
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from backends.anchor import failure
from backends.background import spawn
from backends.interface import PlainStat, Stat
from fsmount.vfs.cache import KernelCache
from fsmount.vfs.nodes import Handle, Node
from fsmount.vfs.slots.slot import Slot
from policy.access.decision import Act, decide_quoting, synthetic
from policy.callers import Caller
from policy.errors import Refusal
from policy.names import join

_MOST_QUERIES = 256
_STARTED_NS = time.time_ns()
_UID, _GID = os.getuid(), os.getgid()


class Synthetic(Node):
    mode: int
    changed_ns = _STARTED_NS

    def __init__(self, slot: Slot | None = None) -> None:
        super().__init__(slot, "")

    def add_name(self, parent: Node, name: str) -> None:
        super().add_name(parent, name)
        self.path = join(parent.path, name)

    async def size(self) -> int:
        return 0

    async def stat(self) -> Stat:
        size = await self.size()
        when = self.changed_ns
        return PlainStat(self.mode, _UID, _GID, size, when, when, when, -(-size // 512))

    def check_read(self, caller: Caller) -> None:
        if self.slot is not None:
            self.slot.check(caller, Act.READ, self.path)

    def refusal(self) -> Refusal:
        """Why it cannot be changed."""
        return synthetic(self.path)


async def check_quoting(slot: Slot, caller: Caller, *more_modes: int) -> None:
    """The kernel checks another user's access to a file, but knows nothing of the texts that quote it."""
    if caller.is_other_user:
        modes = {st.st_mode async for _, st in slot.backend.scan("")}
        decide_quoting(slot.spec, [*more_modes, (await slot.backend.stat("")).st_mode, *modes])


async def check_reading(slot: Slot, caller: Caller) -> None:
    slot.check(caller, Act.READ, "")
    await check_quoting(slot, caller)


class Folder(Synthetic):
    mode = stat.S_IFDIR | 0o555

    def make(self, name: str) -> Node:
        """The node for a name that `has` has confirmed."""
        raise NotImplementedError

    async def has(self, name: str) -> bool:
        return name in await self.names()

    def mkdir(self, caller: Caller, name: str) -> None:
        raise self.refusal()

    def rmdir(self, caller: Caller, name: str) -> None:
        raise self.refusal()

    async def find(self, name: str) -> tuple[Node, Stat]:
        if not await self.has(name):
            raise failure(errno.ENOENT)
        node = self.children.get(name)
        if node is None:
            node = self.make(name)
            node.add_name(self, name)
        try:
            return node, await node.stat()
        except OSError:
            node.prune()
            raise


class QueryFolder(Folder):
    """A caller can make up names in it without end, so the kernel is told to forget the older ones."""

    def __init__(self, slot: Slot | None, cache: KernelCache) -> None:
        super().__init__(slot)
        self._cache = cache
        self._queries: deque[str] = deque()

    def asked(self, name: str) -> None:
        self._queries.append(name)
        if len(self._queries) > 2 * _MOST_QUERIES:
            spawn(self._forget, [self._queries.popleft() for _ in range(_MOST_QUERIES)])

    async def _forget(self, names: Sequence[str]) -> None:
        await self._cache.invalidate_entry(self, *names, abandon=True)


class MappedFolder(Folder):
    """Its entries are whatever `entries` gives at the moment."""

    def __init__(
        self, entries: Callable[[], Mapping[str, Callable[[], Node]]], slot: Slot | None = None
    ) -> None:
        super().__init__(slot)
        self._entries = entries

    async def names(self) -> Sequence[str]:
        return sorted(self._entries())

    async def has(self, name: str) -> bool:
        return name in self._entries()

    def make(self, name: str) -> Node:
        return self._entries()[name]()


Renderer = Callable[[Caller | None], Awaitable[bytes]]
"""Gets the caller at an open, and None when only the size is wanted."""


async def _nothing(caller: Caller | None) -> bytes:
    return b""


class Text(Synthetic):
    mode = stat.S_IFREG | 0o444

    def __init__(self, render: Renderer = _nothing, slot: Slot | None = None) -> None:
        super().__init__(slot)
        self._render = render
        self._fingerprint: int | None = None

    def timeouts(self, st: Stat) -> tuple[float, float]:
        return 0.0, 0.0

    async def size(self) -> int:
        content = await self._render(None)
        if hash(content) != self._fingerprint:
            self._fingerprint, self.changed_ns = hash(content), time.time_ns()
        return len(content)

    async def open(self, caller: Caller, flags: int) -> Handle:
        self.check_read(caller)
        if flags & (os.O_ACCMODE | os.O_TRUNC):
            raise self.refusal()
        return TextHandle(self, caller, await self._render(caller))

    def resume(self, caller: Caller, saved: Sequence[Any]) -> Handle:
        """The handle that an earlier daemon had."""
        return TextHandle(self, caller, saved[1])


class TextHandle(Handle):
    """What a reader gets stays as it was at the open."""

    def __init__(self, node: Node, caller: Caller, content: bytes) -> None:
        super().__init__(node, caller)
        self._content = content

    def saved(self) -> tuple[object, ...]:
        return "text", self._content

    async def read(self, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size]


class Symlink(Synthetic):
    mode = stat.S_IFLNK | 0o777

    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target

    async def size(self) -> int:
        return len(self.target.encode())
