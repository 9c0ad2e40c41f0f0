"""The connection to the kernel. A process can have only one."""

import contextlib
import os
from collections.abc import Mapping

import pyfuse3
import trio

from backends.locks import Backlog
from fsmount.fuse import polling
from fsmount.fuse.contents import ContentHandlers
from fsmount.fuse.handshake import Adoption
from fsmount.fuse.naming import NamingHandlers
from fsmount.fuse.reading import ReadingHandlers
from fsmount.fuse.recovery import settle_handles
from fsmount.fuse.takeover import take_over
from fsmount.vfs.nodes import Handle
from fsmount.vfs.slots import files
from policy.callers import Run

# A waiting request holds a task, and those of one slow slot must not leave the others without any.
_MOST_TASKS = 4096


class Operations(ReadingHandlers, NamingHandlers, ContentHandlers):
    reader: polling.Reader

    def init(self) -> None:
        self.reader.amend_handshake()


class FuseSession:
    def __init__(self, operations: Operations, backlog: Backlog) -> None:
        self._operations = operations
        operations.reader = polling.install(backlog, operations.table.before_reading)

    def begin(self, device: int) -> None:
        """Connect to a new mount."""
        pyfuse3.init(self._operations, f"/dev/fd/{os.dup(device)}", set())

    async def take_over(self, device: int, kept: Mapping[int, int]) -> None:
        """Connect to another daemon's mount. `kept` has the descriptors of open files, by node."""
        self._operations.reader.adoption = adoption = Adoption(device)
        pyfuse3.init(self._operations, f"/dev/fd/{adoption.fd}", set())
        await take_over(self._operations, device, kept)

    async def serve(self) -> None:
        """Answer requests until `stop`, or until the tree is unmounted from outside."""
        await pyfuse3.main(min_tasks=2, max_tasks=_MOST_TASKS)

    async def hand_over(self) -> None:
        """After `serve`: get the open files ready for a successor."""
        await settle_handles(self._operations)

    async def end(self) -> None:
        """After `serve`: close the open files and the connection."""
        for number in list(self._operations.handles):
            with contextlib.suppress(pyfuse3.FUSEError):
                await self._operations.release(number)
        pyfuse3.close(unmount=False)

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


class NoSession(FuseSession):
    """For a daemon without a tree. No kernel knows any node, so none is ever told of a change."""

    def __init__(self, operations: Operations, backlog: Backlog) -> None:
        self._operations, self._stopped = operations, trio.Event()
        operations.tree.root.lookups = 0

    def begin(self, device: int) -> None:
        pass

    async def take_over(self, device: int, kept: Mapping[int, int]) -> None:
        pass

    async def serve(self) -> None:
        await self._stopped.wait()

    async def end(self) -> None:
        pass

    def stop(self) -> None:
        self._stopped.set()
