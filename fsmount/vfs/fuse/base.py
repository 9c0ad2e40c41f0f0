"""What all handlers share: the tables, the caller, and the one boundary for errors."""

import errno
import functools
import itertools
import logging
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from backends.interface import Stat
from fsmount.host.callers import Identifier
from fsmount.vfs.nodes import Handle, Inodes, Node
from fsmount.vfs.slots.file_nodes import FileNode
from fsmount.vfs.slots.symlinks import Symlinks
from fsmount.vfs.synthetic.base import Synthetic
from fsmount.vfs.synthetic.tree import Tree
from policy.callers import Caller
from policy.errors import Refusal

log = logging.getLogger(__name__)


class Handlers(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, tree: Tree, identifier: Identifier, symlinks: Symlinks, home: str) -> None:
        super().__init__()
        self.tree = tree
        self.inodes = Inodes(tree.root)
        self.nodes = self.inodes.by_number
        self.handles: dict[int, Handle] = {}
        self.identify = identifier.identify
        self.symlinks = symlinks
        self.home = home
        self.uid = os.getuid()
        self._handle_numbers = itertools.count(1)

    def stored(self, number: int) -> FileNode:
        """The node for a request that would change it, or something in it. A synthetic one refuses."""
        node = self.nodes[number]
        if isinstance(node, FileNode):
            return node
        assert isinstance(node, Synthetic)
        raise node.refusal()

    def register(self, handle: Handle) -> int:
        number = next(self._handle_numbers)
        self.handles[number] = handle
        return number

    def file_info(self, handle: Handle) -> FileInfo:
        return FileInfo(self.register(handle), handle.direct, handle.keeps_cache)

    def entry(self, node: Node, st: Stat) -> EntryAttributes:
        """The attributes for a reply that makes the kernel count a lookup, which is counted here too."""
        self.inodes.count_lookup(node)
        return attributes(node, st)

    def note_refusal(self, operation: str, refusal: Refusal, arguments: tuple[Any, ...]) -> None:
        subject, last = arguments[0], arguments[-1]
        node: Node | None
        caller: Caller
        if isinstance(last, RequestContext):
            node, caller = self.nodes.get(subject), self.identify(last.pid, last.uid)
        elif handle := self.handles.get(subject):
            node, caller = handle.node, handle.caller
        else:
            return
        refusals = node.slot.refusals if node and node.slot else self.tree.refusals
        refusals.add(time.time(), caller, operation, refusal)


def attributes(node: Node, st: Stat) -> EntryAttributes:
    entry = EntryAttributes()
    entry.st_ino = node.number
    entry.entry_timeout = entry.attr_timeout = node.timeout
    entry.st_mode = st.st_mode
    entry.st_nlink = st.st_nlink
    entry.st_uid = st.st_uid
    entry.st_gid = st.st_gid
    entry.st_size = st.st_size
    entry.st_blocks = st.st_blocks
    entry.st_atime_ns = st.st_atime_ns
    entry.st_mtime_ns = st.st_mtime_ns
    entry.st_ctime_ns = st.st_ctime_ns
    if isinstance(node, FileNode):
        node.root.cache.attributes_sent(node, st)
    return entry


_H = TypeVar("_H", bound=Handlers)
_P = ParamSpec("_P")
_R = TypeVar("_R")


def handler(
    method: Callable[Concatenate[_H, _P], Awaitable[_R]],
) -> Callable[Concatenate[_H, _P], Coroutine[Any, Any, _R]]:
    """Turn whatever a handler raises into an errno: anything but FUSEError would end the mount."""

    @functools.wraps(method)
    async def guarded(self: _H, /, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        try:
            try:
                return await method(self, *arguments, **keywords)
            except Refusal as refusal:
                self.note_refusal(method.__name__.lstrip("_"), refusal, arguments)
                raise
        except OSError as error:
            # ENOSYS would turn the operation off for the whole mount.
            raise FUSEError(
                errno.EOPNOTSUPP if error.errno == errno.ENOSYS else error.errno or errno.EIO
            ) from None
        except Exception:
            log.exception("%s failed", method.__name__)
            raise FUSEError(errno.EIO) from None

    return guarded
