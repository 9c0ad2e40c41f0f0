"""What the kernel knows by number: nodes, and handles to open ones."""

import errno
import itertools
from collections.abc import Callable, Sequence

from backends.anchor import failure
from backends.interface import Stat
from fsmount.vfs.slots.slot import Slot
from policy.callers import Caller

ROOT_NUMBER = 1
SHORT_SECONDS, LONG_SECONDS = 1.5, 3600.0
"""How long the kernel may trust a name or attributes. The long time is for watched folders."""
# Our own, never reused: the store's numbers collide across disks and come back after a delete.
_numbers = itertools.count(ROOT_NUMBER + 1)


class Node:
    """A node lives while the kernel counts a lookup of it, or it has a handle or a known child."""

    __slots__ = ("cell", "children", "handles", "lookups", "name", "number", "parent", "path", "slot")

    def __init__(self, slot: Slot | None, path: str) -> None:
        self.number = next(_numbers)
        self.slot = slot
        self.path = path
        """In its slot, or in the tree if it has none. A removed node keeps its last path."""
        self.parent: Node | None = None
        self.name = ""
        self.lookups = 0
        self.cell = 0
        """Where its record is in the journal, while the kernel knows the node."""
        self.children: dict[str, Node] = {}
        self.handles: tuple[Handle, ...] = ()

    async def stat(self) -> Stat:
        raise NotImplementedError

    async def find(self, name: str) -> "tuple[Node, Stat]":
        raise failure(errno.ENOTDIR)

    async def names(self) -> Sequence[str]:
        raise failure(errno.ENOTDIR)

    def saved(self) -> tuple[object, ...]:
        """What the next daemon needs to make this node anew."""
        return self.parent.number if self.parent else 0, self.name

    def descendant(self, path: str) -> "Node | None":
        """The node at `path` below this one, if the kernel knows it."""
        node: Node | None = self
        for name in path.split("/") if path else ():
            node = node and node.children.get(name)
        return node

    def timeouts(self, st: Stat) -> tuple[float, float]:
        """Seconds for which the kernel may trust its name, and these attributes."""
        return SHORT_SECONDS, SHORT_SECONDS

    def miss_timeout(self) -> float:
        """Seconds for which the kernel may remember that this folder lacks a name."""
        return 0.0

    def add_name(self, parent: "Node", name: str) -> None:
        parent.children[name] = self
        self.parent, self.name = parent, name

    def drop_name(self, parent: "Node", name: str) -> None:
        del parent.children[name]
        self.parent = None

    def unname(self) -> None:
        """Drop the name that `path` ends in, if it still has one."""
        if self.parent is not None:
            self.drop_name(self.parent, self.name)

    def prune(self) -> None:
        """Let go of this node, and then of its parents, as far as nothing needs them."""
        node: Node | None = self
        while node is not None and not (node.lookups or node.handles or node.children):
            parent = node.parent
            node.dispose()
            node = parent

    def dispose(self) -> None:
        self.unname()


class Handle:
    """Reads and writes name no caller, so the handle keeps the one that opened it."""

    __slots__ = ("caller", "cell", "charged_bytes", "node", "number", "on_change")

    direct = True
    """Whether to bypass the page cache, as generated content must."""
    keeps_cache = False
    writable = False

    def __init__(self, node: Node, caller: Caller) -> None:
        self.node = node
        self.caller = caller
        self.number = self.cell = self.charged_bytes = 0
        self.on_change: Callable[[Handle], None] = lambda handle: None
        """To be called when `saved` has changed. It may refuse a handle that has grown too large."""
        node.handles += (self,)

    def saved(self) -> tuple[object, ...]:
        """Its kind, and what the next daemon needs to go on with it."""
        raise NotImplementedError

    async def finish_write(self, offset: int, data: bytes) -> bool:
        """Complete a write that a crash has interrupted. False if it had not begun."""
        return False

    async def read(self, offset: int, size: int) -> bytes:
        raise failure(errno.EBADF)

    async def write(self, offset: int, data: bytes) -> int:
        raise failure(errno.EBADF)

    async def flush(self) -> None:
        """Called at every close of a descriptor, if the kernel reports those."""

    async def sync(self) -> None:
        pass

    async def close(self) -> None:
        node = self.node
        node.handles = () if len(node.handles) == 1 else tuple(h for h in node.handles if h is not self)
        node.prune()


def start_numbers_after(number: int) -> None:
    """Skip the numbers that an earlier daemon gave the kernel. Call before any node is made."""
    global _numbers
    _numbers = itertools.count(max(number, ROOT_NUMBER) + 1)
