"""Bringing the kernel and the observers level with changes that did not pass the mount."""

import contextlib
import logging

import trio

from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.changes import Committed
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile, SlotRoot

log = logging.getLogger(__name__)


class Follower:
    """A slot's end of its backend's change feed."""

    def __init__(self, root: SlotRoot) -> None:
        self._root = root
        self._backend = root.slot.backend
        self._invalidating_entry = trio.Lock()

    def changed(self, paths: list[str]) -> None:
        for observer in self._root.slot.observers:
            observer.changed_outside(paths)
        # A local folder's feed also has our own changes, and the kernel's short timeouts do for the others.
        if self._backend.is_remote and (
            nodes := [node for path in paths if (node := self._root.known(path))]
        ):
            trio.lowlevel.spawn_system_task(self._follow, nodes)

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
