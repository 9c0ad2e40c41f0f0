"""Bringing the kernel and the observers level with changes that did not pass the mount."""

import contextlib
import logging
import stat

import trio

from backends.interface import Stat
from backends.locks import Pace
from fsmount.vfs.cache import stamp_of
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.changes import Committed, Created, Modified, Moved
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile, SlotRoot
from fsmount.vfs.slots.revalidation import Revalidator

log = logging.getLogger(__name__)


def _likeness(st: Stat) -> int:
    """What a rename leaves as it is."""
    content = () if stat.S_ISDIR(st.st_mode) else (st.st_size, st.st_mtime_ns)
    return hash((st.st_ino, st.st_mode, *content))


class Follower:
    """A slot's end of its backend's change feed. The echoes of our own changes go no further."""

    def __init__(self, root: SlotRoot) -> None:
        self._root, self._slot = root, root.slot
        self._backend = root.slot.backend
        self._invalidating_entry = trio.Lock()
        self._heard: set[str] = set()
        self._sifting: trio.Event | None = None
        self._revalidator = Revalidator(root)
        if not self._slot.is_remote:
            self._slot.on(Created, self._changed_here)
            self._slot.on(Modified, self._changed_here)
            self._slot.on(Moved, self._moved_here)

    async def _changed_here(self, change: Created | Modified) -> None:
        change.node.echo = _likeness(change.st) if change.node.is_folder else stamp_of(change.st)

    async def _moved_here(self, change: Moved) -> None:
        for move in change.moves:
            move.node.echo = _likeness(move.st)

    def changed(self, paths: list[str]) -> None:
        if self._slot.is_remote:
            self._tell_observers(paths)
            if nodes := [node for path in paths if (node := self._root.known(path))]:
                trio.lowlevel.spawn_system_task(self._follow, nodes)
            return
        self._heard.update(paths)
        if self._sifting is None:
            self._sifting = trio.Event()
            trio.lowlevel.spawn_system_task(self._sift, self._sifting)

    def lost(self, *, watches_too: bool = False) -> None:
        if not self._slot.is_remote:
            self._tell_observers([""])
            self._revalidator.check_all(watches_too=watches_too)

    async def passed_on(self) -> None:
        for _ in range(2):  # The first round may have begun before the last news.
            if self._sifting is not None:
                await self._sifting.wait()

    def _tell_observers(self, paths: list[str]) -> None:
        for observer in self._slot.observers if paths else ():
            observer.changed_outside(paths)

    async def _sift(self, done: trio.Event) -> None:
        """A handler may be waiting for this, so it never waits for the kernel."""
        paths, self._heard, foreign, pace = self._heard, set(), [], Pace()
        try:
            for path in paths:
                if not await self._is_echo(path):
                    foreign.append(path)
                await pace()
            self._tell_observers(foreign)
            self._revalidator.check(foreign)
        except Exception:
            log.exception("following a change in %r failed", self._slot.spec.address)
        self._sifting = None
        done.set()
        if self._heard:
            self.changed([])

    async def _is_echo(self, path: str) -> bool:
        node = self._root.known(path)
        if node is None or node.echo is None or (node.watch and not node.watch.is_live):
            return False
        expected, node.echo = node.echo, None
        try:
            st = await self._slot.backend.stat(path)
        except OSError:
            return False
        if expected != stamp_of(st) and expected != _likeness(st):
            return False
        node.echo = None if node.is_folder else stamp_of(st)  # Its writer's close may be yet to come.
        return True

    async def _follow(self, nodes: list[FileNode]) -> None:
        slot, cache = self._root.slot, self._root.cache
        try:
            for node in nodes:
                cache.invalidate_attributes(node)
            gone = [(node.parent, node.name) for node in nodes if node.parent and not self._is_there(node)]
            for node in nodes:
                if node.handles and not node.is_folder:
                    async with slot.lock:
                        with contextlib.suppress(OSError):
                            await self._backend.catch_up(node.path)
                    await cache.invalidate_pages(node)
            for parent, name in gone:
                await self._invalidate_entry(parent, name)
        except Exception:
            log.exception("telling the kernel of a change in %r failed", slot.spec.address)

    def _is_there(self, node: FileNode) -> bool:
        return node is self._root or self._backend.known_type(node.path) == node.type

    async def _invalidate_entry(self, parent: Node, name: str) -> None:
        async with self._invalidating_entry:  # Each would hold a thread while the folder is busy.
            await self._root.cache.invalidate_entry(parent, name, abandon=True)

    def detached(self, path: str) -> None:
        """From now on it is like a deleted file, whose last content history keeps as a stray."""
        node = self._root.known(path)
        if node is not None and node.parent is not None and node.handles:
            parent, name = node.parent, node.name
            node.drop_name(parent, name)
            node.removed_by = self._backend.outsider
            self._root.cache.invalidate_attributes(node)
            trio.lowlevel.spawn_system_task(self._invalidate_entry, parent, name)


async def leave(root: SlotRoot) -> None:
    """Drop every copy of a slot's files, the kernel's too. Not for handlers."""
    slot = root.slot
    saving = slot.backend.leave()
    async with slot.lock:
        nodes = list(root.family())
        with saving:
            for handle in [handle for node in nodes for handle in node.handles]:
                if isinstance(handle, OpenFile):
                    await slot.emit(Committed(handle))
        for observer in slot.observers:
            await observer.drop_copies()
    for node in nodes:
        await root.cache.invalidate_pages(node)
    for name in list(root.children):
        await root.cache.invalidate_entry(root, name)
