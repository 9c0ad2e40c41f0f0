"""Telling the kernel and the observers of changes that did not pass the mount."""

import contextlib

import trio

from backends.background import Worker, spawn
from backends.locks import Pace
from fsmount.vfs.cache import stamp_of
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.changes import Committed
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile, SlotRoot, rename_proof_stamp_of
from fsmount.vfs.slots.revalidation import Revalidator
from policy.remote import RemoteError


class Follower:
    """A slot's end of its backend's change feed. The echoes of our own changes go no further."""

    def __init__(self, root: SlotRoot) -> None:
        self._root, self._slot = root, root.slot
        self._backend = root.slot.backend
        self._invalidating_entry = trio.Lock()
        self._echo_filter = Worker(self._drop_echoes)
        self._revalidator = Revalidator(root)

    def changed(self, paths: list[str]) -> None:
        if not self._slot.traits.remote:
            self._echo_filter.mark(paths)
            return
        self._slot.report(paths, is_outside=True)
        if nodes := [node for path in paths if (node := self._root.known(path))]:
            spawn(self._follow, nodes)

    def lost(self, *, watches_too: bool = False) -> None:
        if not self._slot.traits.remote:
            self._slot.report([""], is_outside=True)
            self._revalidator.check_all(watches_too=watches_too)

    async def flush(self) -> None:
        await self._echo_filter.flush()

    async def _drop_echoes(self, paths: set[str]) -> None:
        """Report the paths that others have changed. It never waits for the kernel: a handler may wait."""
        foreign, pace = [], Pace()
        for path in paths:
            if not await self._is_echo(path):
                foreign.append(path)
            await pace()
        self._slot.report(foreign, is_outside=True)
        self._revalidator.check(foreign)

    async def _is_echo(self, path: str) -> bool:
        node = self._root.known(path)
        if node is None or node.echo_stamp is None or (node.watch and not node.watch.is_live):
            return False
        expected, node.echo_stamp = node.echo_stamp, None
        try:
            st = await self._slot.backend.stat(path)
        except OSError:
            return False
        if expected != stamp_of(st) and expected != rename_proof_stamp_of(st):
            return False
        node.echo_stamp = None if node.is_folder else stamp_of(st)  # Its writer's close may be yet to come.
        return True

    async def _follow(self, nodes: list[FileNode]) -> None:
        slot, cache = self._root.slot, self._root.cache
        for node in nodes:
            cache.invalidate_attributes(node)
        gone = [(node.parent, node.name) for node in nodes if node.parent and not self._is_there(node)]
        for node in nodes:
            if node.handles and not node.is_folder:
                async with slot.lock:
                    with contextlib.suppress(RemoteError):
                        await self._backend.catch_up(node.path)
                await cache.invalidate_pages(node)
        for parent, name in gone:
            await self._invalidate_entry(parent, name)

    def _is_there(self, node: FileNode) -> bool:
        return node is self._root or self._backend.known_type(node.path) == node.type

    async def _invalidate_entry(self, parent: Node, name: str) -> None:
        async with self._invalidating_entry:  # Each would hold a thread while the folder is busy.
            await self._root.cache.invalidate_entry(parent, name, abandon=True)

    def detached(self, path: str) -> None:
        """Treat the file that is open at `path` as deleted. History keeps its last content as a stray."""
        node = self._root.known(path)
        if node is not None and node.parent is not None and node.handles:
            parent, name = node.parent, node.name
            node.drop_name(parent, name)
            node.removed_by = self._backend.outsider
            self._root.cache.invalidate_attributes(node)
            spawn(self._invalidate_entry, parent, name)


async def leave(root: SlotRoot) -> None:
    """Drop every copy of a slot's files, the kernel's too. Not for handlers."""
    slot = root.slot
    saving = slot.backend.leave()
    async with slot.lock:
        nodes = root.family()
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
