"""Taking back what the kernel may keep for long of a local slot, once it has changed in the store."""

import contextlib
import stat
from collections import defaultdict
from collections.abc import Iterable

from backends.background import Worker
from backends.interface import Stat
from backends.locks import Pace
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot, identity_of


class Revalidator:
    """Drops stale names and attributes. In the background: that waits for the requests in a folder."""

    def __init__(self, root: SlotRoot) -> None:
        self._root, self._cache = root, root.cache
        self._watches_are_lost = False
        self._worker = Worker[str | None](self._work)
        """None stands for every path."""

    def check(self, paths: Iterable[str]) -> None:
        self._worker.mark(filter(None, paths))

    def check_all(self, *, watches_too: bool) -> None:
        self._watches_are_lost |= watches_too
        self._worker.mark([None])

    async def _work(self, paths: set[str | None]) -> None:
        if None in paths:
            watch_anew, self._watches_are_lost = self._watches_are_lost, False
            self._cache.invalidate_attributes(self._root)
            await self._check_tree(self._root, watch_anew=watch_anew)
        await self._check_paths(filter(None, paths))

    async def _check_paths(self, paths: Iterable[str]) -> None:
        by_folder: dict[str, list[str]] = defaultdict(list)
        for parent, _, name in (path.rpartition("/") for path in paths):
            by_folder[parent].append(name)
        for path, names in sorted(by_folder.items()):
            if (folder := self._root.known(path)) is not None:
                self._cache.invalidate_attributes(folder)
                for below in await self._check_names(folder, names):
                    await self._check_tree(below)

    async def _check_tree(self, top: FileNode, *, watch_anew: bool = False) -> None:
        """Check all that is known below `top`. Each folder gets a new watch, as it may have been replaced."""
        pending = [top]
        while pending:
            folder = pending.pop()
            old, folder.watch = folder.watch, None
            if old is None and not watch_anew:
                continue  # Then nothing below it is kept for long.
            folder.start_watch(is_needed=old is not None)
            names = set(folder.children)
            if old is not None:
                old.close()
            if folder.watch is not None:
                with contextlib.suppress(OSError):  # The kernel may remember that one of these is missing.
                    names.update(await folder.slot.backend.names(folder.path))
            is_orphan = old is not None and folder.watch is None
            pending += await self._check_names(folder, names, distrust=is_orphan)
            if is_orphan and folder is not self._root and folder.parent is not None:
                await self._cache.invalidate_entry(folder.parent, folder.name, abandon=True)

    async def _check_names(
        self, folder: FileNode, names: Iterable[str], *, distrust: bool = False
    ) -> list[FileNode]:
        """Returns the folders among them that the kernel knows."""
        stale, folders, pace = [], [], Pace()
        for name in names:
            await pace()
            node = folder.children.get(name)
            if not isinstance(node, FileNode):
                stale += [name] if node is None and folder.watch else []
                continue
            st = None if distrust else await self._stat(folder, name)
            if st is None or not node.lookups or not _is_same_file(node, st):
                self._cache.invalidate_attributes(node)
                stale.append(name)
            elif not self._cache.revalidate_attributes(node, st) and not node.is_folder:
                stale.append(name)
            if node.is_folder:
                folders.append(node)
        if stale:
            await self._cache.invalidate_entry(folder, *stale, abandon=True)
        return folders

    async def _stat(self, folder: FileNode, name: str) -> Stat | None:
        with contextlib.suppress(OSError):  # After any failure, the kernel is made to ask again.
            return await folder.slot.backend.stat(folder.child_path(name))
        return None


def _is_same_file(node: FileNode, st: Stat) -> bool:
    """A folder's node follows its name, so that a program working in it can go on."""
    return stat.S_IFMT(st.st_mode) == node.type and (node.is_folder or identity_of(st) == node.identity)
