"""A memory: a slot with size warnings, history and the guard against lost updates."""

import contextlib
import errno
import math
import os
import stat
from collections.abc import Sequence

from backends.history.database import History
from backends.interface import Backend, Held, Stat, failure
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.journal import Journal
from fsmount.vfs.slots.size_watch import SizeWatch
from fsmount.vfs.slots.slot import Move, Slot, Specials
from fsmount.vfs.slots.stored import OpenFile, Stored
from policy.callers import NOBODY, Caller
from policy.names import CONTROL_FOLDER, MEMORY_FILE, WARNINGS_FILE
from policy.oversize import Oversize
from policy.slots import SlotSpec
from policy.staleness import Reads, Stamp


def read_stamp(found: Stat) -> Stamp:
    return found.st_size, found.st_mtime_ns


class MemorySlot(Slot):
    outsider = NOBODY
    """Who makes the changes that do not pass the mount."""
    patience = math.inf
    """Seconds for which an agent's start may wait for it."""

    def __init__(self, spec: SlotSpec, backend: Backend, specials: Specials, history: History) -> None:
        super().__init__(spec, backend, specials)
        self.sizes = SizeWatch()
        self.reads = Reads(self.outsider)
        self.journal = Journal(self, history, self.outsider)

    async def warnings(self) -> list[Oversize]:
        await self._after_pending_changes()
        return await self.sizes.standing(self.spec, self.backend)

    @property
    def caution(self) -> str | None:
        """Tells agents if it is unavailable or may be stale."""
        return None

    async def notices(self) -> list[Oversize | str]:
        return [*filter(None, [self.caution]), *await self.warnings()]

    @property
    def is_listed(self) -> bool:
        return True

    async def ready(self) -> None:
        """Waits, within `patience`, until what is in it is known."""

    async def peek(self, path: str, offset: int, size: int) -> tuple[Stat, bytes]:
        """A part of a file, for the daemon's own use."""
        if not stat.S_ISREG((await self.backend.stat(path)).st_mode):
            raise failure(errno.EINVAL)
        with contextlib.closing(await self.backend.open(path, os.O_RDONLY)) as file:
            found = await file.stat()
            return found, await file.read(offset, min(size, found.st_size))

    def handed_to(self, reader: Caller | None, path: str, found: Stat, *, first: bool) -> None:
        """What the daemon reads on a run's behalf, that run has read."""
        if reader is not None and reader.reads_for is not None:
            writer = self.journal.writer_of(self.known(path))
            self.reads.read(reader.reads_for, path, read_stamp(found), writer, first=first)

    def caches_misses_in(self, folder: str) -> bool:
        return bool(folder)  # At the top, slotfs itself makes names appear.

    async def problem(self) -> str | None:
        """What the owner has to know, with the remedy."""
        return await self.missing()

    async def missing(self) -> str | None:
        """Why it has no top folder, with the remedy."""
        try:
            if stat.S_ISDIR((await self.backend.stat("")).st_mode):
                return None
            cause = "is not a real folder. To keep a memory elsewhere, use a `backend` block"
        except FileNotFoundError:
            cause = (
                "is gone. Put it back; or run `slotfs mount` to make it anew, and `slotfs restore` its files"
            )
        except OSError as error:
            cause = f"cannot be opened: {error.strerror}"
        return f"The folder of {self.spec.address} {cause}."

    async def note_sizes(self) -> list[tuple[str, int]]:
        """The files that have a size limit, largest first."""
        rules = self.spec.rules
        found = await self.backend.walk("", rules.watches_sizes_below)
        sizes = [(p, s.st_size) for p, s in found if stat.S_ISREG(s.st_mode) and rules.watches_size_of(p)]
        return sorted(sizes, key=lambda entry: (-entry[1], entry[0]))

    async def _after_pending_changes(self) -> None:
        # `.slot/remember` writes at release, which may be waiting here though its `close` has returned.
        async with self.between_changes():
            pass

    async def _shows_warnings(self) -> bool:
        return bool(await self.warnings()) and not self.sizes.is_dismissed

    async def find_special(self, name: str) -> tuple[Node, Stat] | None:
        if name == MEMORY_FILE and name not in self.root.children:
            await self._after_pending_changes()
        if name == WARNINGS_FILE and (await self._has(name) or not await self._shows_warnings()):
            if (page := self.root.children.get(name)) and not isinstance(page, Stored):
                page.drop_name(self.root, name)
            return None
        return await super().find_special(name)

    async def _has(self, path: str) -> bool:
        try:
            await self.backend.stat(path)
        except FileNotFoundError:
            return False
        return True

    async def top_names(self, stored: list[str]) -> list[str]:
        names = [name for name in stored if name != CONTROL_FOLDER]
        if WARNINGS_FILE not in names and await self._shows_warnings():
            names.append(WARNINGS_FILE)
        return names

    async def before_create(self, caller: Caller, path: str, mode: int) -> None:
        # Before it saves, an editor may copy the file to `name~`. Nobody saw what that read returned.
        original = self.known(path[:-1]) if caller.run and path.endswith("~") else None
        for handle in original.handles if original else ():
            if isinstance(handle, OpenFile) and handle.caller == caller and handle.was_stale and caller.run:
                self.reads.miss(caller.run, path[:-1], handle.was_stale)

    async def created(self, caller: Caller, node: Stored, found: Stat, handle: OpenFile | None) -> None:
        self.reads.created(caller, node.path)
        self.changed(node, found)
        await self.journal.created(caller.author, node, found, handle)

    def opened_to_read(self, handle: OpenFile, found: Stat) -> None:
        node, run = handle.node, handle.caller.reads_for
        if run is None:
            return
        if node.present:
            handle.was_stale = self.reads.read(
                run, node.path, read_stamp(found), self.journal.writer_of(node)
            )
        elif node.removed_by:
            self.reads.miss(run, node.path, node.removed_by)

    async def before_write(self, handle: OpenFile, offset: int | None, size: int) -> None:
        found = await handle.file.stat()
        await self.journal.before_write(handle, found, appends=offset is None or offset >= found.st_size)
        if handle.node.present:
            self.reads.observe(handle.node.path, read_stamp(found))
            self.reads.changed(handle.node.path, handle.caller.author)

    async def before_truncate(self, handle: OpenFile) -> None:
        node, found = handle.node, await handle.file.stat()
        self._guard(handle.caller, node, found)
        await self.journal.before_truncate(handle, found)
        if node.present:
            self.reads.changed(node.path, handle.caller.author)

    def _guard(self, caller: Caller, node: Stored, found: Stat) -> None:
        if node.present:
            self.reads.observe(node.path, read_stamp(found))
        self.reads.decide_replace(caller, node.path, self.journal.writer_of(node))

    def changed(self, node: Stored, found: Stat) -> None:
        self.sizes.touched(self.spec, found.st_size)
        self.journal.changed(node, found)
        if node.present:
            self.reads.restamp(node.path, read_stamp(found))

    async def before_chmod(self, caller: Caller, node: Stored, found: Stat) -> None:
        await self.journal.before_chmod(node, found)

    async def mode_changed(self, caller: Caller, node: Stored, found: Stat) -> None:
        await self.journal.mode_changed(caller.author, node, found)

    async def closing(self, handle: OpenFile) -> None:
        await self.journal.closing(handle)

    async def before_remove(self, caller: Caller, node: Stored, found: Stat) -> None:
        self._guard(caller, node, found)
        await self.journal.preserve(node.path, found, node)

    async def removed(self, caller: Caller, node: Stored, held: Held, found: Stat, *, replaced: bool) -> None:
        self.sizes.touched(self.spec, 0)
        self.reads.changed(node.path, caller.author)
        if not replaced:
            await self.journal.removed(caller.author, node.path)

    async def before_move(self, caller: Caller, move: Move) -> None:
        self._guard(caller, move.node, move.found)
        await self.journal.before_move(move)

    async def moved(self, caller: Caller, moves: Sequence[Move], *, replacing: bool) -> None:
        for move in moves:
            for old, new, found in move.each():
                if stat.S_ISREG(found.st_mode):
                    self.sizes.touched(self.spec, found.st_size)
                    self.reads.moved(caller, old, new, read_stamp(found))
        await self.journal.moved(caller.author, moves, replacing=replacing)
