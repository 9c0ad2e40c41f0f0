"""The node of a file, folder or link that a backend holds."""

import errno
import stat
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from backends.interface import File, Held, Stat, failure
from fsmount.vfs import chores
from fsmount.vfs.nodes import Handle, Node
from policy.callers import Author, Caller
from policy.errors import Refusal
from policy.names import join

if TYPE_CHECKING:
    from fsmount.vfs.slots.slot import Slot

_H = TypeVar("_H", bound=Held)


def identity_of(found: Stat) -> int:
    return found.st_dev << 64 | found.st_ino


def stamp_of(found: Stat) -> int:
    """Changes whenever the file's content may have."""
    return hash((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


class Stored(Node):
    __slots__ = (
        "aliases",
        "cached",
        "filled",
        "identity",
        "present",
        "remains",
        "removed_by",
        "size",
        "told",
        "type",
    )

    slot: "Slot"

    def __init__(self, slot: "Slot", kind: int, identity: int) -> None:
        super().__init__(slot, "")
        self.type = kind
        self.identity = identity
        self.present = True
        """Whether `path` still leads here."""
        self.remains: Held | None = None
        """Keeps a removed file for requests already under way, until the kernel forgets it."""
        self.removed_by: Author | None = None
        self.aliases: tuple[tuple[Node, str], ...] = ()
        """Further names, from hard links."""
        self.size = 0
        self.told: int | None = None
        """The stamp of the attributes that the kernel has."""
        self.cached: int | None = None
        """The stamp of the pages that the kernel has."""
        self.filled: int | None = None
        """The stamp of the content that we last gave it unasked."""

    @property
    def is_folder(self) -> bool:
        return self.type == stat.S_IFDIR

    def child_path(self, name: str) -> str:
        if not self.present:
            raise failure(errno.ENOENT)
        return f"{self.path}/{name}" if self.path else name

    def held(self) -> Held | None:
        """A way to the file that needs no name, if there is one."""
        for handle in self.handles:
            if isinstance(handle, OpenFile):
                return handle.file
        return self.remains

    async def stat(self) -> Stat:
        held = self.held() if self.handles or self.remains else None
        if held is not None:
            return self.note(await held.stat())
        return self.verified(await self.slot.backend.stat(self.located()))

    async def hold(self) -> tuple[Held, Stat]:
        """The caller closes it."""
        return await self._checked(await self.slot.backend.hold(self.located()))

    async def open(self, access: int) -> tuple[File, Stat]:
        if self.remains is not None:
            return await self._checked(await self.remains.reopen(access))
        return await self._checked(await self.slot.backend.open(self.located(), access))

    async def _checked(self, held: _H) -> tuple[_H, Stat]:
        try:
            return held, self.verified(await held.stat())
        except BaseException:
            held.close()
            raise

    def located(self) -> str:
        if not self.present:
            # On ESTALE the kernel looks the name up afresh and tries once more.
            raise failure(errno.ENOENT if self.is_folder else errno.ESTALE)
        return self.path

    def verified(self, found: Stat) -> Stat:
        """`found` is what is at this node's path now, which the store may have changed behind us."""
        if not self.adopts(found):
            if self is self.slot.root:
                raise failure(errno.ENOENT)
            if self.parent is not None:
                self.drop_name(self.parent, self.name)
            raise failure(errno.ESTALE)
        return self.note(found)

    def adopts(self, found: Stat) -> bool:
        """Whether this node stands for `found`. One that nobody has open follows its name to a new file."""
        if stat.S_IFMT(found.st_mode) != self.type:
            return False
        identity = identity_of(found)
        if identity != self.identity:
            if not self.is_folder and (self.handles or self.identity in self.slot.hard_links):
                return False
            self.identity = identity
        return True

    def note(self, found: Stat) -> Stat:
        self.size = found.st_size
        return found

    async def find(self, name: str) -> tuple[Node, Stat]:
        if not self.path and (special := await self.slot.find_special(name)):
            return special
        found = await self.slot.backend.stat(self.child_path(name))
        return self.place(name, found), found

    def place(self, name: str, found: Stat) -> "Stored":
        """The child of this name, given what the backend has there."""
        known = self.children.get(name)
        if isinstance(known, Stored) and known.adopts(found):
            node = known
        else:
            if known is not None:
                known.drop_name(self, name)
            identity = identity_of(found)
            linked = self.slot.hard_links.get(identity)
            node = (
                linked
                if linked and linked.adopts(found)
                else Stored(self.slot, stat.S_IFMT(found.st_mode), identity)
            )
            node.add_name(self, name)
        # Never a symlink, whose depth decides where it leads; nor in memory, whose rules go by one path.
        if found.st_nlink > 1 and node.type == stat.S_IFREG and not self.slot.spec.is_memory:
            self.slot.hard_links[node.identity] = node
        node.size = found.st_size
        return node

    async def names(self) -> Sequence[str]:
        names = await self.slot.backend.names(self.path) if self.present else []
        return names if self.path else await self.slot.top_names(names)

    def caches_misses(self) -> bool:
        return self.slot.caches_misses_in(self.path)

    def add_name(self, parent: Node, name: str) -> None:
        if self is self.slot.root:
            super().add_name(parent, name)
        elif self.parent is not None:
            parent.children[name] = self
            self.aliases += ((parent, name),)
        else:
            super().add_name(parent, name)
            self._release_remains()
            for node in self.family():
                node.present = True
                node.path = join(node.parent.path if node.parent else "", node.name)

    def drop_name(self, parent: Node, name: str) -> None:
        del parent.children[name]
        if (parent, name) in self.aliases:
            self.aliases = tuple(alias for alias in self.aliases if alias != (parent, name))
        elif self.aliases:
            (self.parent, self.name), self.aliases = self.aliases[0], self.aliases[1:]
            self.path = join(self.parent.path, self.name)
        else:
            self.parent = None
            if self is not self.slot.root:
                for node in self.family():
                    node.present = False

    def family(self) -> Iterator["Stored"]:
        """This node and the known ones below it, parents first."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            if node.children:
                pending += (c for c in node.children.values() if isinstance(c, Stored) and c.parent is node)

    def dispose(self) -> None:
        while self.aliases:
            parent, name = self.aliases[-1]
            self.drop_name(parent, name)
            parent.prune()
        super().dispose()
        self._release_remains()
        if self.slot.hard_links.get(self.identity) is self:
            del self.slot.hard_links[self.identity]

    def _release_remains(self) -> None:
        if self.remains is not None:
            chores.add(self.remains.close)  # The last close is what deletes a file from the disk.
            self.remains = None


class OpenFile(Handle):
    __slots__ = ("file", "refusal", "was_stale")

    node: Stored
    direct = False

    def __init__(self, node: Stored, caller: Caller, file: File) -> None:
        super().__init__(node, caller)
        self.file = file
        self.refusal: Refusal | None = None
        """Fails every further write."""
        self.was_stale: Author | None = None
        """Whose change the caller had missed until it opened this handle."""
