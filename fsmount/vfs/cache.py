"""The one owner of what the kernel has cached: which attributes and pages, and when to drop them."""

import os
from collections.abc import Callable
from enum import StrEnum
from typing import Protocol

from backends.background import spawn
from backends.interface import File, Stat
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.slot import Slot

_SMALL_FILE = 32 * 1024
_NO_PREFILL = os.O_ACCMODE | os.O_TRUNC | os.O_DIRECT


def stamp_of(st: Stat) -> int:
    """Changes whenever the file's content may have."""
    return hash((st.st_ino, st.st_size, st.st_mtime_ns, st.st_ctime_ns))


class Event(StrEnum):
    CREATED = "created"
    FOLDER_CREATED = "folder created"
    MODIFIED = "modified"
    DELETED = "deleted"
    FOLDER_DELETED = "folder deleted"


class Kernel(Protocol):
    """FUSE's notifications, by inode number."""

    def invalidate_attributes(self, number: int) -> bool:
        """Safe in a handler: unlike dropping pages or names, it takes no lock that a request holds."""

    def store(self, number: int, content: bytes) -> bool:
        """Fill the pages. Only while nobody has the file open: it waits for a read or write under way."""

    async def invalidate_pages(self, number: int) -> None:
        """Never from a handler: it waits for reads and writes under way."""

    async def invalidate_entry(self, parent: int, *names: str, abandon: bool) -> None:
        """Never from a handler: it waits for requests in `parent`. `abandon`: it may outlive the session."""

    def announce(self, folder: Node, name: str, event: Event) -> None:
        """Raise a file event, soon."""

    keep_open: Callable[[Node], None]
    """Call before an open file loses its name, so that its handles outlast a crash."""


class CachedNode(Node):
    """A node whose attributes and pages the kernel may keep. Only `KernelCache` touches the stamps."""

    __slots__ = ("attr_stamp", "echo_stamp", "kernel_size", "page_stamp", "prefill_stamp")

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot, "")
        self.attr_stamp: int | None = None
        """The stamp of the attributes that the kernel has."""
        self.kernel_size = 0
        """Where the kernel believes the file to end."""
        self.echo_stamp: int | None = None
        """The stamp after our own last change. inotify reports that too, and this tells it from others'."""
        self.page_stamp: int | None = None
        """The stamp of the kernel's pages. None if they cannot be trusted."""
        self.prefill_stamp: int | None = None
        """The stamp of the content that we last gave the kernel unasked."""


class KernelCache:
    """The methods that are not async are safe in a handler, and so is `opened`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self.keep_open = kernel, kernel.keep_open

    def attributes_sent(self, node: CachedNode, st: Stat) -> None:
        node.attr_stamp, node.kernel_size = stamp_of(st), st.st_size

    def created(self, node: CachedNode, st: Stat) -> None:
        node.page_stamp = node.echo_stamp = stamp_of(st)

    async def opened(self, node: CachedNode, file: File, st: Stat, flags: int, *, see_reads: bool) -> bool:
        """Returns whether the kernel may keep its pages. So a change in the store shows at the next open.

        With `see_reads` it may not, so that the first read comes to us.
        """
        stamp = stamp_of(st)
        keeps = stamp == node.page_stamp and not see_reads
        if stamp != node.attr_stamp:
            self.invalidate_attributes(node)
        elif (
            not (flags & _NO_PREFILL or see_reads)
            and 0 < st.st_size <= _SMALL_FILE
            and node.prefill_stamp != stamp
            and len(node.handles) == 1
        ):
            # This spares the read, and the next `stat`, a request.
            content = await file.read(0, st.st_size)
            node.prefill_stamp = stamp
            keeps |= len(content) == st.st_size and self._kernel.store(node.number, content)
        node.attr_stamp = node.page_stamp = stamp
        return keeps

    def changed(self, node: CachedNode, st: Stat, *, kernel_agrees: bool) -> None:
        """Note a change that the kernel asked for, and so has made in its own copy too."""
        node.echo_stamp = stamp_of(st)
        node.attr_stamp = node.page_stamp = node.echo_stamp if kernel_agrees and node.page_stamp else None

    def has_pages_of(self, node: CachedNode, st: Stat) -> bool:
        return node.page_stamp == stamp_of(st)

    def distrust_pages(self, node: CachedNode, *, at_once: bool = False) -> None:
        """Drop the file's pages at its next open; or `at_once`, for those who have it open."""
        node.page_stamp = None
        if at_once:
            spawn(self._invalidate_pages, node)

    def revalidate(self, node: CachedNode, st: Stat) -> None:
        """Drop the pages of an open file if it has changed behind the kernel's back."""
        if not self.has_pages_of(node, st):
            self.distrust_pages(node, at_once=True)
            node.page_stamp = stamp_of(st)

    def invalidate_attributes(self, node: Node) -> bool:
        """False if the kernel has yet to take in the reply that told it of the node."""
        return not node.lookups or self._kernel.invalidate_attributes(node.number)

    def revalidate_attributes(self, node: CachedNode, st: Stat) -> bool:
        """Like `invalidate_attributes`, if those that the kernel has are not these."""
        return node.attr_stamp == stamp_of(st) or self.invalidate_attributes(node)

    def announce(self, folder: Node, name: str, event: Event) -> None:
        """Tell the programs that watch the mount of a change that the kernel did not ask for."""
        if folder.lookups:
            self._kernel.announce(folder, name, event)

    async def invalidate_pages(self, node: CachedNode) -> None:
        node.page_stamp = node.prefill_stamp = None
        await self._invalidate_pages(node)

    async def _invalidate_pages(self, node: Node) -> None:
        if node.lookups:
            await self._kernel.invalidate_pages(node.number)

    async def invalidate_entry(self, parent: Node, *names: str, abandon: bool = False) -> None:
        if parent.lookups:
            await self._kernel.invalidate_entry(parent.number, *names, abandon=abandon)
