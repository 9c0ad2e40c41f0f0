"""The guard against lost updates: a run cannot destroy a change that it has not seen."""

import os
import stat
from collections.abc import Callable, Collection
from weakref import WeakKeyDictionary, WeakSet

from backends.interface import Stat
from backends.journal import Journal
from backends.locks import Pace
from fsmount.vfs.slots import changes
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile, SlotRoot
from fsmount.vfs.slots.slot import Observer
from policy.access.staleness import Readers, Stamp, Writer, lock_covers
from policy.callers import Author, Caller, Run
from policy.errors import Refusal
from policy.versions import Action

HeldLocks = Callable[[Run], Collection[int]]
"""The numbers of the nodes on which a run's processes hold a lock. It may take milliseconds."""


def _stamp(st: Stat) -> Stamp:
    return st.st_size, st.st_mtime_ns


class StaleGuard(Observer):
    def __init__(self, root: SlotRoot, held_locks: HeldLocks, journal: Journal) -> None:
        self._root, slot = root, root.slot
        self._held_locks = held_locks
        self._readers = Readers(slot.backend.outsider)
        self._journal, self._kind = journal, f"read {slot.spec.address}"
        self._cells: dict[str, int] = {}
        for path, (cell, saved) in journal.take(self._kind).items():
            self._readers.recover(path, saved)
            self._cells[path] = cell
        self._writers: dict[FileNode, dict[Author, bool]] = {}
        """Who has changed an open file since last closing it, and whether only by appending."""
        self._missed_until_opened: WeakKeyDictionary[OpenFile, Author] = WeakKeyDictionary()
        self._use_locks: WeakSet[OpenFile] = WeakSet()
        slot.on(changes.Opened, self._opened)
        slot.on(changes.Resumed, self._resumed)
        slot.on(changes.Read, self._read)
        slot.on(changes.Quoted, self._quoted)
        slot.on(changes.Create, self._create)
        slot.on(changes.Created, self._created)
        slot.on(changes.Write, self._write)
        slot.on(changes.Truncate, self._truncate)
        slot.on(changes.Modified, self._modified)
        slot.on(changes.AppendedToUnseen, self._appended_to_unseen)
        slot.on(changes.Committed, self._committed)
        slot.on(changes.Remove, self._replace)
        slot.on(changes.Move, self._move)
        slot.on(changes.Removed, self._removed)
        slot.on(changes.Moved, self._moved)
        slot.on(changes.Changed, self._changed)
        slot.on(changes.Sweep, self._sweep)

    def _save(self, changing: Author | None = None, path: str = "") -> None:
        """Update the journal. If a crash follows, what has happened to `path` is `changing`'s doing."""
        unsaved = self._readers.unsaved
        if path in self._cells:
            unsaved.add(path)
        while unsaved:
            old = self._cells.pop(each := unsaved.pop(), 0)
            if saved := self._readers.saved(each, changing if each == path else None):
                self._cells[each] = self._journal.put((self._kind, each, saved), old)
            elif old:
                self._journal.drop(old)

    async def _sweep(self, change: changes.Sweep) -> None:
        self._readers.drop(change.is_over)
        self._save()

    async def _resumed(self, change: changes.Resumed) -> None:
        handle = change.handle
        self._writers.setdefault(handle.node, {})[handle.caller.author] = bool(handle.flags & os.O_APPEND)

    def _other_writer(self, node: FileNode | None, run: Run | None) -> Writer | None:
        if node is None or node not in self._writers:
            return None
        others = (Writer(*entry) for entry in self._writers[node].items() if entry[0].as_run != run)
        return min(others, key=lambda writer: writer.only_appends, default=None)

    async def _opened(self, change: changes.Opened) -> None:
        handle, node, run = change.handle, change.handle.node, change.handle.caller.reads_for
        if run is None:
            return
        if not node.present:
            if node.removed_by:
                self._readers.miss(run, node.path, node.removed_by)
                self._save()
            return
        # Reads that the page cache answers never reach us, so an open counts as a first read. It counts
        # as reading again only once a read arrives, which for an empty file it never does.
        writer, is_empty = self._other_writer(node, run), not change.st.st_size
        if missed := self._readers.read(run, node.path, _stamp(change.st), writer, first=not is_empty):
            self._missed_until_opened[handle] = missed
            handle.reports_read = not is_empty
        self._save()

    async def _read(self, change: changes.Read) -> None:
        node, run = change.handle.node, change.handle.caller.reads_for
        if run is not None and node.present:
            stamp = _stamp(await change.handle.file.stat())
            self._readers.read(run, node.path, stamp, self._other_writer(node, run))
            self._save()

    async def _quoted(self, change: changes.Quoted) -> None:
        if run := change.reader.reads_for:
            writer = self._other_writer(self._root.known(change.path), run)
            self._readers.read(run, change.path, _stamp(change.st), writer, first=change.is_first_read)
            self._save()

    async def _create(self, change: changes.Create) -> None:
        # Before it saves, an editor may copy the file to `name~`. Nobody saw what that read returned.
        caller, path = change.caller, change.path
        self._save(caller.author, path)
        if not (path.endswith("~") and caller.run and (original := self._root.known(path[:-1]))):
            return
        for handle, missed in self._missed_until_opened.items():
            if handle.caller == caller and handle in original.handles:
                self._readers.miss(caller.run, path[:-1], missed)
                handle.reports_read = False

    async def _created(self, change: changes.Created) -> None:
        handle, node = change.handle, change.handle.node
        self._readers.created(handle.caller, node.path, _stamp(change.st))
        self._save()
        self._writers[node] = {handle.caller.author: bool(handle.flags & os.O_APPEND)}

    async def _changed(self, change: changes.Changed) -> None:
        if change.action is Action.CREATE:
            self._readers.created(change.caller, change.path, _stamp(change.st))
        elif change.action is Action.WRITE:
            self._readers.changed(change.path, change.caller.author)
            self._readers.restamp(change.path, _stamp(change.st))
        self._save()

    async def _write(self, change: changes.Write) -> None:
        handle, node = change.handle, change.handle.node
        if node.present and node.path in self._cells and change.st:
            self._readers.observe(node.path, _stamp(change.st))
            if handle.caller.run and not change.only_appends:
                writer = self._other_writer(node, handle.caller.run)
                self._decide(handle.caller, node, None if writer and writer.only_appends else writer, handle)
            self._save(handle.caller.author, node.path)

    async def _truncate(self, change: changes.Truncate) -> None:
        handle, node = change.handle, change.handle.node
        if node.present:
            self._readers.observe(node.path, _stamp(change.st))
        in_place = handle if handle.flags & (os.O_ACCMODE | os.O_TRUNC) == os.O_RDWR else None
        self._decide(handle.caller, node, self._other_writer(node, handle.caller.run), in_place)
        self._save(handle.caller.author, node.path)

    async def _replace(self, change: changes.Remove | changes.Move) -> None:
        path, caller = change.old if isinstance(change, changes.Move) else change.path, change.caller
        if path in self._cells:
            self._readers.observe(path, _stamp(change.st))
            if change.node is None:
                self._readers.decide_replace(caller, path, None)
            else:
                self._decide(caller, change.node, self._other_writer(change.node, caller.run), None)
            self._save(caller.author, path)

    async def _move(self, change: changes.Move) -> None:
        await self._replace(change)
        for path, st in change.below if change.is_exchange else ():  # That is how a folder is replaced.
            self._readers.observe(path, _stamp(st))
            writer = self._other_writer(self._root.known(path), change.caller.run)
            self._readers.decide_replace(change.caller, path, writer)

    def _decide(
        self, caller: Caller, node: FileNode, writer: Writer | None, in_place: OpenFile | None
    ) -> None:
        try:
            self._readers.decide_replace(caller, node.path, writer)
        except Refusal:
            if in_place not in self._use_locks and not self._locks_for(caller, node, in_place is not None):
                raise
            if in_place is not None:
                self._use_locks.add(in_place)

    def _locks_for(self, caller: Caller, node: FileNode, is_in_place: bool) -> bool:
        """Whether the run holds a lock under which it may have read `node` again, unseen by us."""
        beside = node.parent.children.values() if node.parent else ()
        locks = {it.number for it in beside if it.handles and lock_covers(it.name, node.name, is_in_place)}
        return bool(locks and caller.run and not locks.isdisjoint(self._held_locks(caller.run)))

    async def _modified(self, change: changes.Modified) -> None:
        node, author = change.node, change.writer
        if author is not None:
            writers = self._writers.setdefault(node, {})
            writers[author] = change.appended and writers.get(author, True)
        if node.present and node.path in self._cells:
            self._readers.restamp(node.path, _stamp(change.st))
            if author is not None:
                self._readers.changed(node.path, author)
            self._save()

    async def _appended_to_unseen(self, change: changes.AppendedToUnseen) -> None:
        self._readers.observe(change.handle.node.path, _stamp(change.under))

    async def _committed(self, change: changes.Committed) -> None:
        node = change.handle.node
        if (writers := self._writers.get(node)) is not None:
            writers.pop(change.handle.caller.author, None)
            if not writers:
                del self._writers[node]

    async def _removed(self, change: changes.Removed) -> None:
        self._readers.changed(change.path, change.caller.author)
        self._save(change.caller.author if change.replaced else None, change.path)

    async def _moved(self, change: changes.Moved) -> None:
        pace = Pace()
        for old, new, st in (step for move in change.moves for step in move.each()):
            await pace()
            if stat.S_ISREG(st.st_mode):
                self._readers.moved(change.caller, old, new, _stamp(st))
        self._save()
