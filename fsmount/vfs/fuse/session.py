"""The connection to the kernel. A process can have only one."""

import contextlib
from collections.abc import Iterator

import pyfuse3

from backends.locks import Backlog
from fsmount.host.callers import Identifier
from fsmount.host.mounts import source_name
from fsmount.vfs.fuse import polling
from fsmount.vfs.fuse.contents import ContentHandlers
from fsmount.vfs.fuse.naming import NamingHandlers
from fsmount.vfs.fuse.reading import ReadingHandlers
from fsmount.vfs.nodes import Handle
from fsmount.vfs.slots import files
from fsmount.vfs.slots.symlinks import Symlinks
from fsmount.vfs.synthetic.tree import Tree
from policy.callers import Run
from policy.errors import SlotfsError

# A waiting request holds a task, and those of one slow slot must not leave the others without any.
_MOST_TASKS = 4096


class _Operations(ReadingHandlers, NamingHandlers, ContentHandlers):
    reader: polling.Reader

    def init(self) -> None:
        self.reader.amend_handshake()


class FuseSession:
    def __init__(
        self, tree: Tree, identifier: Identifier, symlinks: Symlinks, home: str, backlog: Backlog
    ) -> None:
        self._operations = _Operations(tree, identifier, symlinks, home)
        self._home = home
        self._operations.reader = polling.install(backlog)

    @contextlib.contextmanager
    def mounted(self, mountpoint: str, *, allow_other: bool) -> Iterator[None]:
        options = {f"fsname={source_name(self._home)}", "subtype=slotfs", "nosuid", "nodev"}
        # Alone, the daemon's user meets the store's own permissions, and a refusal keeps its errno and
        # reason. For other users the kernel has to check.
        if allow_other:
            options |= {"allow_other", "default_permissions"}
        try:
            pyfuse3.init(self._operations, mountpoint, options)
        except RuntimeError:
            raise SlotfsError(f"The kernel refused to mount at {mountpoint}. Run `slotfs check`.") from None
        try:
            yield
        finally:
            pyfuse3.close(unmount=True)

    async def serve(self) -> None:
        """Until `stop`, or until the tree is unmounted from outside."""
        await pyfuse3.main(min_tasks=2, max_tasks=_MOST_TASKS)
        for number in list(self._operations.handles):
            with contextlib.suppress(pyfuse3.FUSEError):
                await self._operations.release(number)

    async def revalidate_open_files(self) -> None:
        """Drop the cached pages of open files that have changed behind the kernel's back."""
        for node in {handle.node for handle in self.handles if isinstance(handle, files.FileHandle)}:
            await files.revalidate(node)

    def stop(self) -> None:
        self._operations.reader.is_stopped = True
        pyfuse3.terminate()

    @property
    def handles(self) -> list[Handle]:
        return list(self._operations.handles.values())

    def has_open(self, run: Run) -> bool:
        """Whether anything in the run's scratchpad is open."""
        root = self._operations.tree.known_scratchpad(run)
        return root is not None and any(handle.node.slot is root.slot for handle in self.handles)

    @property
    def inode_count(self) -> int:
        return len(self._operations.nodes)
