"""What all handlers share: the tables, the caller, and the one boundary for errors."""

import contextlib
import errno
import functools
import logging
import operator
import os
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from backends.interface import Stat
from backends.journal import Journal
from fsmount.fuse.notifications import Notifications
from fsmount.fuse.tables import Handles, Inodes
from fsmount.host.callers import Identifier
from fsmount.vfs.nodes import Handle, Node
from fsmount.vfs.slots.file_nodes import FileNode
from fsmount.vfs.slots.symlinks import Symlinks
from fsmount.vfs.synthetic.base import Synthetic
from fsmount.vfs.synthetic.tree import Tree
from policy.access.allowances import MOST_GENERATING
from policy.callers import Caller, Run
from policy.errors import Refusal

log = logging.getLogger(__name__)

# Below this many requests under way, it is not worth asking whose they are.
_CROWDED = 64

# For names. `os.fsdecode` and `os.fsencode` give the same, but make four calls for each.
_CODEC = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
decode: Callable[[bytes], str] = operator.methodcaller("decode", *_CODEC)
encode: Callable[[str], bytes] = operator.methodcaller("encode", *_CODEC)


class Handlers(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(
        self,
        tree: Tree,
        inodes: Inodes,
        table: Handles,
        journal: Journal,
        identifier: Identifier,
        symlinks: Symlinks,
        notifications: Notifications,
        home: str,
    ) -> None:
        super().__init__()
        inodes.set_root(tree.root)
        self.tree, self.inodes, self.table, self.journal = tree, inodes, table, journal
        self.nodes, self.handles, self.allowances = inodes.by_number, table.by_number, table.allowances
        self.identify = identifier.identify
        self.symlinks = symlinks
        self.notifications = notifications
        self.home = home
        self.uid = os.getuid()
        self.under_way = 0
        self._turns = WeakValueDictionary[Run | None, trio.Semaphore]()

    def turn_of(self, caller: Caller) -> AbstractAsyncContextManager[object]:
        """Limits how many texts are generated for a run at once: each takes memory and threads."""
        if caller.is_owner:
            return nullcontext()
        return self._turns.setdefault(caller.run, trio.Semaphore(MOST_GENERATING))

    def stored(self, number: int) -> FileNode:
        """The node for a request that would change it, or something in it. A synthetic one refuses."""
        node = self.nodes[number]
        if isinstance(node, FileNode):
            return node
        assert isinstance(node, Synthetic)
        raise node.refusal()

    async def file_info(self, handle: Handle) -> FileInfo:
        return FileInfo(await self.table.register(handle), handle.direct, handle.keeps_cache)

    def entry(self, node: Node, st: Stat) -> EntryAttributes:
        """The attributes for a reply that makes the kernel count a lookup, which is counted here too."""
        self.inodes.count_lookup(node)
        return attributes(node, st)

    def _parties(self, arguments: tuple[Any, ...]) -> tuple[Node | None, Caller] | None:
        subject, last = arguments[0], arguments[-1]
        if isinstance(last, RequestContext):
            node = self.nodes.get(subject) if isinstance(subject, int) else None
            return node, self.identify(last.pid, last.uid)
        return (handle.node, handle.caller) if (handle := self.handles.get(subject)) else None

    def note_refusal(self, operation: str, refusal: Refusal, arguments: tuple[Any, ...]) -> None:
        if parties := self._parties(arguments):
            node, caller = parties
            refusals = node.slot.refusals if node and node.slot else self.tree.refusals
            refusals.add(time.time(), caller, operation, refusal)

    @contextlib.contextmanager
    def counting(self, operation: str, arguments: tuple[Any, ...]) -> Iterator[None]:
        """Count a request against its run. What only frees something is never refused."""
        parties = None if operation == "release" else self._parties(arguments)
        with contextlib.ExitStack() as stack:
            if parties and not parties[1].is_owner:
                self.allowances.begin_request(parties[1])
                stack.callback(self.allowances.end_request, parties[1])
            yield


def attributes(node: Node, st: Stat) -> EntryAttributes:
    entry = EntryAttributes()
    entry.st_ino = node.number
    entry.entry_timeout, entry.attr_timeout = node.timeouts(st)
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
        self.under_way += 1
        try:
            try:
                if self.under_way < _CROWDED:
                    return await method(self, *arguments, **keywords)
                with self.counting(method.__name__, arguments):
                    return await method(self, *arguments, **keywords)
            except Refusal as refusal:
                self.note_refusal(method.__name__.lstrip("_"), refusal, arguments)
                raise
        except OSError as error:
            # ENOSYS would turn the operation off for the whole mount.
            code = errno.EOPNOTSUPP if error.errno == errno.ENOSYS else error.errno
            raise FUSEError(code or errno.EIO) from None
        except Exception:
            log.exception("%s failed", method.__name__)
            raise FUSEError(errno.EIO) from None
        finally:
            self.under_way -= 1

    return guarded
