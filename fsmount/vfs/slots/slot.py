"""A slot while it is mounted, and the points at which each kind of slot takes part in a change."""

import errno
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from backends.interface import Backend, Held, Stat, failure
from backends.locks import QuickLock
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.stored import OpenFile, Stored
from policy.access import Act, decide, is_reserved
from policy.callers import Caller
from policy.refusals import RefusalLog
from policy.slots import SlotSpec

Specials = Mapping[str, Callable[["Slot"], Node]]
"""Makes the generated entries of a slot's top folder, by name."""


class Move(NamedTuple):
    node: Stored
    found: Stat
    old: str
    new: str
    below: Sequence[tuple[str, Stat]]
    """A folder's contents at their old paths, in a slot whose rules need them."""

    def each(self) -> list[tuple[str, str, Stat]]:
        """Old path, new path and attributes of all that moves."""
        entries = [(self.old, self.found), *self.below]
        return [(path, self.new + path[len(self.old) :], found) for path, found in entries]


class Slot:
    """Every change holds `lock`, from its check to its last hook. A `before_` hook may refuse it."""

    commits_at_close = False

    def __init__(self, spec: SlotSpec, backend: Backend, specials: Specials) -> None:
        self.spec = spec
        self.source: Backend | None = backend
        """None once the slot has left the tree. Open files go on working."""
        self.lock = QuickLock()
        self.refusals = RefusalLog()
        self.hard_links: dict[int, Stored] = {}
        self._specials = specials
        self.root = Stored(self, stat.S_IFDIR, 0)

    @property
    def backend(self) -> Backend:
        if self.source is None:
            raise failure(errno.ENOENT)
        return self.source

    def between_changes(self) -> AbstractAsyncContextManager[object]:
        """For the start of a read, so that it sees no change half done."""
        return self.lock

    def check(self, caller: Caller, act: Act, path: str, mode: int = stat.S_IFREG) -> None:
        decide(caller, self.spec, act, path, mode)

    def known(self, path: str) -> Stored | None:
        node: Node | None = self.root
        for name in path.split("/"):
            node = node and node.children.get(name)
        return node if isinstance(node, Stored) else None

    async def find_special(self, name: str) -> tuple[Node, Stat] | None:
        """For a name in the top folder. None leaves it to the backend."""
        if not is_reserved(self.spec, name):
            return None
        if name not in self._specials:
            raise failure(errno.ENOENT)
        node = self.root.children.get(name)
        if isinstance(node, Stored):
            node.drop_name(self.root, name)
            node = None
        if node is None:
            node = self._specials[name](self)
            node.add_name(self.root, name)
        return node, await node.stat()

    def caches_misses_in(self, folder: str) -> bool:
        return True

    async def top_names(self, stored: list[str]) -> list[str]:
        return [name for name in stored if not is_reserved(self.spec, name)]

    async def before_create(self, caller: Caller, path: str, mode: int) -> None:
        pass

    async def created(self, caller: Caller, node: Stored, found: Stat, handle: OpenFile | None) -> None:
        pass

    def opened_to_read(self, handle: OpenFile, found: Stat) -> None:
        pass

    async def before_write(self, handle: OpenFile, offset: int | None, size: int) -> None:
        """`offset` is None for an append."""

    async def after_write(self, handle: OpenFile, *, appended: bool) -> None:
        pass

    async def flush(self, handle: OpenFile) -> None:
        """Only for a writable handle. Like `sync`, it is called without the lock."""

    async def sync(self, handle: OpenFile) -> None:
        await handle.file.sync()

    async def before_truncate(self, handle: OpenFile) -> None:
        pass

    def changed(self, node: Stored, found: Stat) -> None:
        """After a write, a truncation or a change of metadata."""

    async def before_chmod(self, caller: Caller, node: Stored, found: Stat) -> None:
        pass

    async def mode_changed(self, caller: Caller, node: Stored, found: Stat) -> None:
        pass

    async def closing(self, handle: OpenFile) -> None:
        """Only for a writable handle, or one to a removed file."""

    async def before_remove(self, caller: Caller, node: Stored, found: Stat) -> None:
        """Also for the file that a rename replaces."""

    async def removed(self, caller: Caller, node: Stored, held: Held, found: Stat, *, replaced: bool) -> None:
        pass

    async def before_move(self, caller: Caller, move: Move) -> None:
        pass

    async def moved(self, caller: Caller, moves: Sequence[Move], *, replacing: bool) -> None:
        """One move, or the two of an exchange."""
