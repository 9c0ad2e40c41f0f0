"""The nodes of the files, folders and links that a backend holds."""

import contextlib
import errno
import stat
from collections.abc import Sequence
from typing import Protocol, TypeVar

from backends.anchor import failure
from backends.interface import File, PathHandle, Stat
from backends.unreadable import OUT_OF_REACH
from backends.watcher import InotifyWatch
from fsmount.vfs.cache import CachedNode, KernelCache
from fsmount.vfs.nodes import LONG_SECONDS, SHORT_SECONDS, Handle, Node
from fsmount.vfs.slots.slot import Slot
from policy.callers import Author, Caller
from policy.errors import Refusal
from policy.names import join

_H = TypeVar("_H", bound=PathHandle)
_MOST_UNLINKED = 32


def identity_of(st: Stat) -> int:
    return st.st_dev << 64 | st.st_ino


def rename_proof_stamp_of(st: Stat) -> int:
    """Like `stamp_of`, but a rename leaves it as it is."""
    content = () if stat.S_ISDIR(st.st_mode) else (st.st_size, st.st_mtime_ns)
    return hash((st.st_ino, st.st_mode, *content))


class FileNode(CachedNode):
    __slots__ = (
        "aliases",
        "identity",
        "present",
        "removed_by",
        "root",
        "size",
        "type",
        "unlinked_fd",
        "watch",
    )

    slot: Slot

    def __init__(self, slot: Slot, root: "SlotRoot", kind: int, identity: int) -> None:
        super().__init__(slot)
        self.root = root
        self.type = kind
        self.identity = identity
        self.present = True
        """Whether `path` still leads here."""
        self.unlinked_fd: PathHandle | None = None
        """Keeps a removed file for requests already under way, until the kernel forgets it."""
        self.removed_by: Author | None = None
        self.aliases: tuple[tuple[Node, str], ...] = ()
        """Further names, from hard links."""
        self.size = 0
        self.watch: InotifyWatch | None = None
        """Of a folder. While it is live, the kernel may keep the folder's entries for long."""

    @property
    def can_be_linked(self) -> bool:
        """Whether its hard links share a node. Not a symlink's, nor in a memory: their path matters."""
        return self.type not in (stat.S_IFDIR, stat.S_IFLNK) and not self.slot.spec.is_memory

    def timeouts(self, st: Stat) -> tuple[float, float]:
        parent, source = self.parent, self.slot.source
        if not (isinstance(parent, FileNode) and parent.watch and source and source.trusts_watches):
            return SHORT_SECONDS, SHORT_SECONDS
        # A change through another name of a file is told only to that name's folder.
        is_heard = self.watch if self.type == stat.S_IFDIR else st.st_nlink == 1
        return SHORT_SECONDS if self.aliases else LONG_SECONDS, LONG_SECONDS if is_heard else SHORT_SECONDS

    def miss_timeout(self) -> float:
        if self.slot.traits.remote:
            return 0.0
        return LONG_SECONDS if self.watch and self.slot.backend.trusts_watches else SHORT_SECONDS

    def start_watch(self, *, is_needed: bool = False) -> None:
        """Watch this folder, if its parent is watched too: nothing else would tell that it has moved."""
        if self.present and (self is self.root or (isinstance(self.parent, FileNode) and self.parent.watch)):
            with contextlib.suppress(OSError):  # Without a watch, the kernel only asks more often.
                self.watch = self.slot.backend.watch_folder(self.path, is_needed=is_needed)

    @property
    def is_folder(self) -> bool:
        return self.type == stat.S_IFDIR

    def saved(self) -> tuple[object, ...]:
        if self is self.root:
            return super().saved()
        where = (self.parent.number, self.name) if self.parent else (0, self.path)
        return *where, self.root.number, self.type, self.identity, self.identity in self.root.hard_links

    def child_path(self, name: str) -> str:
        if not self.present:
            raise failure(errno.ENOENT)
        return f"{self.path}/{name}" if self.path else name

    def held(self) -> PathHandle | None:
        """An open handle of the file, if there is one. It works without the file's name."""
        for handle in self.handles:
            if isinstance(handle, OpenFile):
                return handle.file
        return self.unlinked_fd

    async def stat(self) -> Stat:
        held = self.held() if self.handles or self.unlinked_fd else None
        if held is not None:
            return self.note(await held.stat())
        return self.verified(await self.slot.backend.stat(await self.located()))

    async def hold(self) -> tuple[PathHandle, Stat]:
        """Open a handle that follows the file, and not its name. The caller closes it."""
        return await self._checked(await self.slot.backend.hold(await self.located()))

    async def open(self, access: int) -> tuple[File, Stat]:
        if self.unlinked_fd is not None:
            return await self._checked(await self.unlinked_fd.reopen(access))
        return await self._checked(await self.slot.backend.open(await self.located(), access))

    async def _checked(self, held: _H) -> tuple[_H, Stat]:
        try:
            return held, self.verified(await held.stat())
        except BaseException:
            held.close()
            raise

    async def located(self) -> str:
        """Its path. On ESTALE the kernel looks the name up afresh and tries once more."""
        path = self.path
        # The kernel does not say which hard link it came by, and the first may have gone in the store.
        while self.aliases and not await self._is_at_path():
            self.unname()
        if not self.present or self.path != path:  # The rules have been asked about the old path.
            raise failure(errno.ENOENT if self.is_folder else errno.ESTALE)
        return path

    async def _is_at_path(self) -> bool:
        try:
            return self.present and identity_of(await self.slot.backend.stat(self.path)) == self.identity
        except OUT_OF_REACH:
            return False

    def verified(self, st: Stat) -> Stat:
        """Return `st`, which is what is at this node's path now, unless that is another file."""
        if not self.adopts(st):
            if self is self.root:
                raise failure(errno.ENOENT)
            self.unname()
            raise failure(errno.ESTALE)
        self.size = st.st_size
        return st

    def adopts(self, st: Stat) -> bool:
        """Whether this node stands for `st`. One that nobody has open follows its name to a new file."""
        if stat.S_IFMT(st.st_mode) != self.type:
            return False
        identity = identity_of(st)
        if identity != self.identity:
            if not self.is_folder and (self.handles or self.identity in self.root.hard_links):
                return False
            self.identity = identity
            if self.watch is not None and self.watch.is_live:  # It is on the folder that was here.
                self.watch.close()
                self.slot.feed.lost()
        return True

    def note(self, st: Stat) -> Stat:
        self.size = st.st_size
        return st

    async def find(self, name: str) -> tuple[Node, Stat]:
        if self.watch is None:
            self.start_watch()
        st = await self.slot.backend.stat(self.child_path(name))
        return self.place(name, st), st

    def place(self, name: str, st: Stat) -> "FileNode":
        """The child of this name, given what the backend has there."""
        node = self.children.get(name)
        if not (isinstance(node, FileNode) and node.adopts(st)):
            if node is not None:
                node.drop_name(self, name)
            node = self.root.hard_links.get(identity := identity_of(st))
            if not (node and node.adopts(st)):
                node = FileNode(self.slot, self.root, stat.S_IFMT(st.st_mode), identity)
            node.add_name(self, name)
        if st.st_nlink > 1 and node.can_be_linked:
            self.root.hard_links[node.identity] = node
        node.size = st.st_size
        return node

    async def names(self) -> Sequence[str]:
        return await self.slot.backend.names(self.path) if self.present else []

    def add_name(self, parent: Node, name: str) -> None:
        if self is self.root:
            super().add_name(parent, name)
        elif self.parent is not None:
            parent.children[name] = self
            self.aliases += ((parent, name),)
        else:
            super().add_name(parent, name)
            self._close_unlinked()
            for node in self.family():
                node.present = True
                node.path = join(node.parent.path if node.parent else "", node.name)
                if node.watch is not None:
                    node.watch.folder = node.path

    def drop_name(self, parent: Node, name: str) -> None:
        del parent.children[name]
        if (parent, name) in self.aliases:
            self.aliases = tuple(alias for alias in self.aliases if alias != (parent, name))
        elif self.aliases:
            (self.parent, self.name), self.aliases = self.aliases[0], self.aliases[1:]
            self.path = join(self.parent.path, self.name)
            self.present = isinstance(self.parent, FileNode) and self.parent.present
        else:
            self.parent = None
            if self is not self.root:
                for node in self.family():
                    node.present = False

    def family(self) -> list["FileNode"]:
        """This node and the known ones below it, parents first."""
        nodes = [self]
        for node in nodes:
            if node.children:
                nodes += (c for c in node.children.values() if isinstance(c, FileNode) and c.parent is node)
        return nodes

    def dispose(self) -> None:
        while self.aliases:
            parent, name = self.aliases[-1]
            self.drop_name(parent, name)
            parent.prune()
        self.unname()
        if self.watch is not None:
            self.watch.close()
            self.watch = None
        self._close_unlinked()
        if self.root.hard_links.get(self.identity) is self:
            del self.root.hard_links[self.identity]

    def _close_unlinked(self) -> None:
        held, self.unlinked_fd = self.unlinked_fd, None
        if held and self.slot.traits.remote:
            held.close()
        elif held:
            self.slot.backlog.close_deleted(held.close)


class TopEntries(Protocol):
    """The synthetic entries of a slot's top folder."""

    async def find(self, root: "SlotRoot", name: str) -> Node | None:
        """None leaves the name to the backend."""

    async def listed(self, root: "SlotRoot", stored: Sequence[str]) -> Sequence[str]: ...


class SlotRoot(FileNode):
    """A slot's top folder, which has what the slot's nodes share."""

    __slots__ = ("_unlinked", "cache", "hard_links", "top_entries")

    def __init__(self, slot: Slot, cache: KernelCache, top_entries: TopEntries) -> None:
        super().__init__(slot, self, stat.S_IFDIR, 0)
        self.cache = cache
        self.top_entries = top_entries
        self.hard_links: dict[int, FileNode] = {}
        """By identity."""
        self._unlinked: list[FileNode] = []

    def note_unlinked(self, node: FileNode) -> None:
        """Limit how many removed files hold a descriptor: a caller can make the kernel keep any number."""
        self._unlinked.append(node)
        if len(self._unlinked) > _MOST_UNLINKED and not (oldest := self._unlinked.pop(0)).handles:
            oldest._close_unlinked()

    def known(self, path: str) -> FileNode | None:
        node = self.descendant(path)
        return node if isinstance(node, FileNode) else None

    async def find(self, name: str) -> tuple[Node, Stat]:
        if node := await self.top_entries.find(self, name):
            return node, await node.stat()
        return await super().find(name)

    async def names(self) -> Sequence[str]:
        return await self.top_entries.listed(self, await super().names())

    def miss_timeout(self) -> float:
        # In a memory, slotfs itself makes names appear.
        return 0.0 if self.slot.spec.is_memory else super().miss_timeout()


class OpenFile(Handle):
    __slots__ = ("__weakref__", "file", "flags", "refusal", "reports_read")

    node: FileNode

    def __init__(self, node: FileNode, caller: Caller, file: File, flags: int) -> None:
        super().__init__(node, caller)
        self.file = file
        self.flags = flags
        self.refusal: Refusal | None = None
        """Fails every further write."""
        self.reports_read = False
        """An observer sets this at `Opened`, to hear of the first read."""
