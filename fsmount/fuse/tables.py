"""Nodes and handles by number. Each is in the journal before the kernel hears of it."""

import errno
import itertools
import resource
from collections.abc import Callable
from typing import TypeVar

from backends.anchor import failure
from backends.journal import MARK, UNANSWERED, Journal
from fsmount.vfs.nodes import ROOT_NUMBER, Handle, Node, start_numbers_after
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile
from policy.access.allowances import Allowances

_T = TypeVar("_T")

KeepFile = Callable[[int, int | None], None]
"""Has the keeper hold a descriptor under a node's number; or with None, close it."""


class _ByNumber(dict[int, _T]):
    def __missing__(self, number: int) -> _T:
        raise failure(errno.ESTALE)  # It did not outlast an earlier daemon.


class Inodes:
    def __init__(self, journal: Journal) -> None:
        """Call before any node is made."""
        self._journal = journal
        self.recovered = journal.take("node")
        journal.set("highest node", highest := max([journal.get("highest node", 0), *self.recovered]))
        start_numbers_after(highest)
        self.by_number = _ByNumber[Node]()

    def set_root(self, root: Node) -> None:
        root.number, root.lookups = ROOT_NUMBER, 1
        self.by_number[ROOT_NUMBER] = root

    def count_lookup(self, node: Node) -> None:
        if node.cell:
            self._journal.words[node.cell + MARK] = node.lookups + 1
        else:
            node.cell = self._journal.put(("node", node.number, node.saved()), 0, node.lookups + 1)
            self.by_number[node.number] = node
        node.lookups += 1

    def renamed(self, *nodes: Node | None) -> None:
        for node in nodes:
            if node is not None and node.cell:
                node.cell = self._journal.put(("node", node.number, node.saved()), node.cell, node.lookups)

    def forget(self, number: int, lookups: int) -> None:
        node = self.by_number[number]
        if number == ROOT_NUMBER:
            return
        node.lookups = self._journal.words[node.cell + MARK] = max(node.lookups - lookups, 0)
        if not node.lookups:
            self._journal.drop(node.cell)
            node.cell = 0
            del self.by_number[number]
            node.prune()


class Handles:
    def __init__(self, journal: Journal, keep_file: KeepFile) -> None:
        self._journal, self._keep_file = journal, keep_file
        self.recovered = journal.take("handle")
        journal.set("highest handle", highest := max([journal.get("highest handle", 0), *self.recovered]))
        self._numbers: itertools.count[int] = itertools.count(highest + 1)
        self.by_number = _ByNumber[Handle]()
        self.allowances = Allowances(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        self.kept: set[int] = set()
        """The nodes whose files the keeper holds."""
        self.drop_once_answered: list[int] = []
        """Cells of the journal that are needed only until the current request has its answer."""

    def before_reading(self) -> None:
        """Call before each request is read. Each that has been handled has its answer by then."""
        self._journal.words[UNANSWERED] = 0
        while self.drop_once_answered:
            self._journal.drop(self.drop_once_answered.pop())

    async def register(self, handle: Handle) -> int:
        """Give a handle its number, or close it and raise. The reply has to follow without a yield."""
        number = handle.number = self._journal.words[UNANSWERED] = next(self._numbers)
        self.adopt(handle)
        try:
            self.record(handle)
        except OSError:
            await self.close(handle)
            raise
        return number

    def adopt(self, handle: Handle) -> None:
        handle.on_change = self.record
        self.by_number[handle.number] = handle
        self.allowances.opened(handle.caller)

    def record(self, handle: Handle) -> None:
        thread, author, run, *flags = handle.caller
        value = handle.node.number, thread, tuple(author), run and tuple(run), flags, handle.saved()
        mark = self._journal.words[handle.cell + MARK] if handle.cell else 0
        handle.cell = self._journal.put(("handle", handle.number, value), handle.cell, mark)
        if not handle.caller.is_owner:
            self.charge(handle)

    def charge(self, handle: Handle, size: int = 0) -> None:
        """Charge the run for the handle's record, and for all of a remote file of at least `size`."""
        node, weight = handle.node, self._journal.words[handle.cell] * 8
        if isinstance(node, FileNode) and node.slot.commits_at_close:
            weight += max(node.size, size)
        growth, handle.charged_bytes = weight - handle.charged_bytes, weight
        self.allowances.buffered(handle.caller, growth, node.path)

    async def close(self, handle: Handle) -> None:
        del self.by_number[handle.number]
        try:
            await handle.close()
        finally:
            if handle.cell:
                self._journal.drop(handle.cell)
            self.allowances.closed(handle.caller, handle.charged_bytes)
            if self.kept and handle.node.number in self.kept and not handle.node.handles:
                self.let_go(handle.node.number)

    def keep(self, node: Node | None) -> None:
        """Call before a file loses its name. If it is open, the next daemon could not open it again."""
        if node is not None and node.handles and node.number not in self.kept:
            handle = node.handles[0]
            if isinstance(handle, OpenFile) and handle.file.descriptor is not None:
                self.kept.add(node.number)
                self._keep_file(node.number, handle.file.descriptor)

    def let_go(self, node: int) -> None:
        self.kept.discard(node)
        self._keep_file(node, None)

    def keep_anew(self) -> None:
        """Give a new keeper the files that the last one held."""
        kept, self.kept = self.kept, set()
        for handle in self.by_number.values():
            self.keep(handle.node if handle.node.number in kept else None)
