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
from pyfuse3 import EntryAttributes, FUSEError, RequestContext

from backends.interface import Stat
from fsmount.host.callers import Identifier
from fsmount.vfs.generated.base import Generated
from fsmount.vfs.nodes import Handle, Inodes, Node
from fsmount.vfs.slots.stored import Stored, stamp_of
from fsmount.vfs.slots.symlinks import Symlinks
from fsmount.vfs.tree import Tree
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

    def stored(self, number: int) -> Stored:
        """For a request that would change the node, or something in it."""
        node = self.nodes[number]
        if isinstance(node, Stored):
            return node
        assert isinstance(node, Generated)
        raise node.refusal()

    def register(self, handle: Handle) -> int:
        number = next(self._handle_numbers)
        self.handles[number] = handle
        return number

    def entry(self, node: Node, found: Stat) -> EntryAttributes:
        """For a reply that makes the kernel count a lookup."""
        self.inodes.count_lookup(node)
        return attributes(node, found)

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


def attributes(node: Node, found: Stat) -> EntryAttributes:
    entry = EntryAttributes()
    entry.st_ino = node.number
    entry.entry_timeout = entry.attr_timeout = node.timeout
    entry.st_mode = found.st_mode
    entry.st_nlink = found.st_nlink
    entry.st_uid = found.st_uid
    entry.st_gid = found.st_gid
    entry.st_size = found.st_size
    entry.st_blocks = found.st_blocks
    entry.st_atime_ns = found.st_atime_ns
    entry.st_mtime_ns = found.st_mtime_ns
    entry.st_ctime_ns = found.st_ctime_ns
    if isinstance(node, Stored):
        node.told = stamp_of(found)
    return entry


_H = TypeVar("_H", bound=Handlers)
_P = ParamSpec("_P")
_R = TypeVar("_R")


def handler(
    method: Callable[Concatenate[_H, _P], Awaitable[_R]],
) -> Callable[Concatenate[_H, _P], Coroutine[Any, Any, _R]]:
    """Any exception but FUSEError would end the mount for everyone."""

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
