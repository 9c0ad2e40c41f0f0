"""A memory in a database: changes are committed at close, and other machines' changes arrive."""

import contextlib
import errno
import logging
import stat
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import trio

from backends.history.database import History
from backends.interface import Stat, failure
from backends.patience import Patience
from backends.remote.backend import RemoteBackend
from backends.remote.files import RemoteFile
from backends.remote.keys import exposure_of
from backends.remote.replica import Replica
from backends.veils import Veils
from fsmount.vfs import kernel
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.memory import MemorySlot, read_stamp
from fsmount.vfs.slots.slot import Specials
from fsmount.vfs.slots.stored import OpenFile, Stored, identity_of
from policy import remote
from policy.callers import ELSEWHERE, Caller
from policy.slots import SlotSpec

log = logging.getLogger(__name__)


class RemoteSlot(MemorySlot):
    commits_at_close = True
    outsider = ELSEWHERE
    patience = remote.PATIENCE_SECONDS

    def __init__(
        self,
        spec: SlotSpec,
        specials: Specials,
        history: History,
        veils: Veils,
        patience: Patience,
        hears_closes: Callable[[], bool],
    ) -> None:
        self.replica = Replica(spec, veils, patience, self._changed_elsewhere)
        self.remote = RemoteBackend(self.replica, self._unnamed)
        super().__init__(spec, self.remote, specials, history)
        self._hears_closes = hears_closes
        self._forgetting_names = trio.Lock()

    def configure(self, spec: SlotSpec) -> None:
        self.spec = self.replica.spec = spec
        self.source, self.replica.cache.limit = self.remote, self.replica.source.cache_size

    async def leave(self) -> None:
        """Not for handlers. Returns once the kernel too has dropped what it had."""
        self.replica.leave()
        async with self.lock:
            nodes = list(self.root.family())
            with self.remote.dropping_open_files():
                for handle in [handle for node in nodes for handle in node.handles]:
                    if isinstance(handle, OpenFile):
                        await self.journal.closing(handle)
            self.sizes.reset()
        for node in nodes:
            node.cached = node.filled = None
            await kernel.forget_pages(node)
        for name in list(self.root.children):
            await kernel.forget_name(self.root, name)

    @property
    def caution(self) -> str | None:
        trouble = self.replica.trouble
        return remote.caution(self.spec.address, trouble, has_copies=self.is_listed) if trouble else None

    @property
    def is_listed(self) -> bool:
        return self.replica.cache.is_listed

    async def ready(self) -> None:
        await self.replica.ready()

    async def problem(self) -> str | None:
        address, unreadable = self.spec.address, self.replica.unreadable
        if trouble := self.replica.trouble:
            return f"{address}: {trouble.for_owner()}"
        if unreadable:
            return f"{address}/{unreadable[0]} cannot be read. {remote.damaged().for_owner()}"
        if not self._hears_closes():
            return (
                f"{address} was added after mounting, so other machines may see a file half written."
                " Unmount and mount again."
            )
        return exposure_of(self.replica.source.key_file)

    def between_changes(self) -> AbstractAsyncContextManager[object]:
        return contextlib.nullcontext()  # Or a read of a copy would wait for a write to a slow server.

    async def peek(self, path: str, offset: int, size: int) -> tuple[Stat, bytes]:
        copy = await self.replica.copy(path)
        if copy is None or not stat.S_ISREG(copy.entry.st_mode):
            raise failure(errno.EINVAL if copy else errno.ENOENT)
        return copy.entry, copy.data[offset : offset + size]

    def caches_misses_in(self, folder: str) -> bool:
        return False

    def _changed_elsewhere(self, paths: list[str]) -> None:
        self.sizes.reset()
        if nodes := [node for path in paths if (node := self.known(path) if path else self.root)]:
            trio.lowlevel.spawn_system_task(self._tell_kernel, nodes)

    async def _tell_kernel(self, nodes: list[Stored]) -> None:
        try:
            for node in nodes:
                kernel.forget_attributes(node)
            gone = [(node.parent, node.name) for node in nodes if node.parent and not self._is_there(node)]
            for node in nodes:
                if node.handles and not node.is_folder:
                    async with self.lock:
                        with contextlib.suppress(OSError):
                            await self.remote.catch_up(node.path)
                    await kernel.forget_pages(node)
            for parent, name in gone:
                await self._forget_name(parent, name)
        except Exception:
            log.exception("telling the kernel of a change in %r failed", self.spec.address)

    def _is_there(self, node: Stored) -> bool:
        entry = self.replica.cache.entry(node.path)
        return node is self.root or (entry is not None and stat.S_IFMT(entry.st_mode) == node.type)

    async def _forget_name(self, parent: Node, name: str) -> None:
        async with self._forgetting_names:  # Each would hold a thread while the folder is busy.
            await kernel.forget_name(parent, name, abandon=True)

    def _unnamed(self, path: str) -> None:
        """From now on it is like a deleted file, whose last content history keeps as a stray."""
        node = self.known(path)
        if node is not None and node.parent is not None and node.handles:
            parent, name = node.parent, node.name
            node.drop_name(parent, name)
            node.removed_by = ELSEWHERE
            kernel.forget_attributes(node)
            trio.lowlevel.spawn_system_task(self._forget_name, parent, name)

    async def after_write(self, handle: OpenFile, *, appended: bool) -> None:
        node, file = handle.node, _remote_file(handle)
        if not self._hears_closes():
            await file.flush()
        if appended:  # It has passed the kernel's pages by.
            node.cached = None
            if len(node.handles) > 1:
                kernel.forget_pages_soon(node)
        if not appended or file.is_pending:
            return
        found = await file.stat()
        node.identity = identity_of(found)  # Another machine may have been first to create it.
        self.journal.changed(node, found)
        if file.landed_on is not None:
            self.reads.observe(node.path, read_stamp(file.landed_on))
            await self.journal.landed_on(handle, file.landed_on, found)
        await self._committed(handle)

    async def flush(self, handle: OpenFile) -> None:
        if _remote_file(handle).has_written:
            async with self.lock:
                await _remote_file(handle).flush()
                await self._committed(handle)

    async def sync(self, handle: OpenFile) -> None:
        if _remote_file(handle).has_written or _remote_file(handle).is_pending:
            async with self.lock:
                await handle.file.sync()
                await self._committed(handle)

    async def _committed(self, handle: OpenFile) -> None:
        """History takes it now, before another machine's change can pass for part of it."""
        if not _remote_file(handle).is_pending:
            await self.journal.closing(handle)

    async def closing(self, handle: OpenFile) -> None:
        try:
            if handle.writable:
                await _remote_file(handle).release()
        finally:
            await super().closing(handle)

    async def before_remove(self, caller: Caller, node: Stored, found: Stat) -> None:
        await super().before_remove(caller, node, found)
        self.remote.expect(found)


def _remote_file(handle: OpenFile) -> RemoteFile:
    assert isinstance(handle.file, RemoteFile)
    return handle.file
