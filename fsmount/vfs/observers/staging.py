"""Clearing away what an interrupted `promote`, `restore` or `undo` has left under a staging name."""

import contextlib
import stat
import time

import trio

from fsmount.vfs.slots import entries
from fsmount.vfs.slots.changes import Created
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from fsmount.vfs.slots.slot import Observer
from policy.callers import OWNER, Caller
from policy.history.versions import is_staging

# Its maker keeps it open, but for the moment after making it.
_GRACE_SECONDS = 1.0


class StagingJanitor(Observer):
    def __init__(self, root: SlotRoot) -> None:
        self._root = root
        self._staged: dict[str, tuple[Caller, float]] = {}
        root.slot.on(Created, self._created)

    async def _created(self, change: Created) -> None:
        if is_staging(change.node.name):
            self._staged[change.node.path] = change.caller, time.monotonic() + _GRACE_SECONDS

    def adopt(self, path: str) -> None:
        """Take on one that was made before this daemon started."""
        self._staged.setdefault(path, (Caller(0, OWNER), 0.0))

    async def clear(self) -> None:
        """Remove those that nobody has open, in their makers' names. Not for handlers."""
        for path, (maker, due) in list(self._staged.items()):
            node = self._root.known(path)
            if time.monotonic() > due and not (node and node.handles) and path in self._staged:
                del self._staged[path]
                with contextlib.suppress(OSError):
                    await self._remove(maker, path)

    async def _remove(self, maker: Caller, top: str) -> None:
        root, backend = self._root, self._root.slot.backend
        st = await backend.stat(top)
        below = await backend.walk(top) if stat.S_ISDIR(st.st_mode) else []
        folder: FileNode = root
        for path, entry in reversed([(top, st), *below]):
            parent, _, name = path.rpartition("/")
            folder = await entries.folder_at(root, parent)
            await entries.remove(maker, folder, name, is_folder=stat.S_ISDIR(entry.st_mode))
            await trio.lowlevel.checkpoint()
        await root.cache.invalidate_entry(folder, top.rpartition("/")[2])
        folder.prune()
