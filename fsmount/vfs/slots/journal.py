"""Feeding history from a memory's changes.

Two duties. Before anything is destroyed, `preserve` makes sure that history has it, or fails the
operation. After a change, its author and result are recorded; that cannot fail the change, and if it is
lost, the next `preserve` still finds the content in the file.
"""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import trio

from backends.history.database import Database, History, HistoryError
from backends.history.recording import Recorder, State
from backends.interface import File, Stat
from fsmount.host import clock
from fsmount.vfs import kernel
from fsmount.vfs.slots.slot import Move, Slot
from fsmount.vfs.slots.stored import OpenFile, Stored, stamp_of
from fsmount.vfs.slots.symlinks import read_target
from policy.callers import Author
from policy.errors import Refusal
from policy.versions import Action, Kind, is_versioned

if TYPE_CHECKING:
    from hashlib import _Hash

_SLOW_BYTES = 128 * 1024
_SLOW_MOVES = 16
_REMEMBERED_PATHS = 4096


class _Saved(NamedTuple):
    """History's last version of a path is the file as it was at `stamp`."""

    stamp: int
    size: int
    hasher: "_Hash | None"
    """Lets an append be recorded without reading the file again."""
    epoch: int
    version: int
    appender: Author | None


class _Draft:
    """An author's changes to an open file that are not yet a version."""

    __slots__ = ("action", "base", "handle", "stamp")

    def __init__(self, handle: OpenFile, action: Action, found: Stat, base: _Saved | None = None) -> None:
        self.handle = handle
        self.action = action
        self.stamp = stamp_of(found)
        self.base = base


class Journal:
    def __init__(self, slot: Slot, history: History, outsider: Author) -> None:
        self._outsider = outsider
        self._slot = slot
        self._history = history
        self._drafts: dict[Stored, _Draft] = {}
        self._saved: dict[str, _Saved] = {}

    def writer_of(self, node: Stored | None) -> Author | None:
        draft = self._drafts.get(node) if node else None
        return draft.handle.caller.author if draft else None

    async def created(self, author: Author, node: Stored, found: Stat, handle: OpenFile | None) -> None:
        if handle is not None:
            self._drafts[node] = _Draft(handle, Action.CREATE, found)
        else:
            with contextlib.suppress(OSError):
                await self._record(author, Action.CREATE, node.path, found)

    async def before_write(self, handle: OpenFile, found: Stat, *, appends: bool) -> None:
        node, draft = handle.node, self._drafts.get(handle.node)
        if draft is not None and draft.handle.caller.author == handle.caller.author:
            if draft.stamp != stamp_of(found):
                draft.base = None
            if appends or draft.action is not Action.APPEND:
                return
        if not appends:
            await self.preserve(node.path, found, node, handle.file)
            self._drafts[node] = _Draft(handle, Action.WRITE, found)
            return
        base = None
        with contextlib.suppress(OSError):  # An append destroys nothing, so it goes ahead without history.
            base = await self._catch_up(node.path, found, node, handle.file)
            if base is not None and base.appender != handle.caller.author:
                await self._commit(base)
        self._drafts[node] = _Draft(handle, Action.APPEND, found, base)

    async def before_truncate(self, handle: OpenFile, found: Stat) -> None:
        draft = self._drafts.get(handle.node)
        if draft is None or draft.handle is not handle or draft.action is Action.APPEND:
            await self.preserve(handle.node.path, found, handle.node, handle.file)
            self._drafts[handle.node] = _Draft(handle, Action.WRITE, found)

    def changed(self, node: Stored, found: Stat) -> None:
        if draft := self._drafts.get(node):
            draft.stamp = stamp_of(found)

    async def landed_on(self, handle: OpenFile, under: Stat, found: Stat) -> None:
        """An append has followed a change that was made unseen, and that must not count as its author's."""
        self._drafts.pop(handle.node, None)
        with contextlib.suppress(OSError):
            base = await self._record(self._outsider, Action.FOUND, handle.node.path, under, handle.file)
            self._drafts[handle.node] = _Draft(handle, Action.APPEND, found, base)

    async def before_chmod(self, node: Stored, found: Stat) -> None:
        if node not in self._drafts:
            with contextlib.suppress(OSError):
                await self._catch_up(node.path, found, node)

    async def mode_changed(self, author: Author, node: Stored, found: Stat) -> None:
        if node not in self._drafts and node.present:
            with contextlib.suppress(OSError):
                await self._record(author, Action.CHMOD, node.path, found)

    async def closing(self, handle: OpenFile) -> None:
        if self.writer_of(handle.node) == handle.caller.author:
            with contextlib.suppress(OSError):
                await self._finish(handle.node)

    async def preserve(self, path: str, found: Stat, node: Stored | None, file: File | None = None) -> None:
        """Raises a Refusal if history cannot be given what is at `path`."""
        try:
            while saved := await self._catch_up(path, found, node, file):
                await self._commit(saved)
                if saved.epoch == self._history.epoch:
                    return
        except HistoryError as error:
            reason = "The old content could not be saved, so nothing was changed"
            raise Refusal(error.errno or errno.EIO, path, reason, str(error.strerror)) from None
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EBADF):
                raise
            reason = "History cannot read the old content to save it, so nothing was changed"
            raise Refusal(errno.EACCES, path, reason, "Make the file readable first: chmod u+r") from None

    async def removed(self, author: Author, path: str) -> None:
        self._saved.pop(path, None)
        if is_versioned(path):
            with contextlib.suppress(HistoryError):
                await self._history.run(lambda db: self._recorder(author).removal(db, path))

    async def before_move(self, move: Move) -> None:
        # The arrival is recorded as a copy of the last version under the old name, so that must be current.
        for index, (old, new, found) in enumerate(move.each(), 1):
            node = self._slot.known(old)
            if is_versioned(new):
                with contextlib.suppress(OSError):
                    await self._catch_up(old, found, node)
            else:
                await self.preserve(old, found, node)
            if index % _SLOW_MOVES == 0:
                await trio.lowlevel.checkpoint()

    async def moved(self, author: Author, moves: Sequence[Move], *, replacing: bool) -> None:
        steps = [step for move in moves for step in move.each()]
        carried = self._saved.get(moves[0].old)
        for old, new, _ in steps:
            self._saved.pop(old, None)
            self._saved.pop(new, None)
        recorder = self._recorder(author)

        def record(db: Database) -> dict[str, int]:
            replaced = moves[0].new if replacing else None
            departed = [
                recorder.departure(db, old, new, replacing=new == replaced)
                for old, new, _ in steps
                if is_versioned(old)
            ]
            return {
                version.path: recorder.arrival(db, version, replacing=version.path == replaced)
                for version in departed
                if version is not None and is_versioned(version.path)
            }

        with contextlib.suppress(OSError):
            if any(is_versioned(old) for old, _, _ in steps):
                arrived = await self._history.run(record, slow=len(steps) > _SLOW_MOVES)
                if carried and carried.stamp == stamp_of(moves[0].found) and moves[0].new in arrived:
                    await self._carry(
                        carried._replace(version=arrived[moves[0].new], appender=None), moves[0]
                    )
            for old, new, found in steps:
                if not is_versioned(old):
                    await self._record(author, Action.WRITE if replacing else Action.CREATE, new, found)

    async def _carry(self, saved: _Saved, move: Move) -> None:
        """A rename changes a file's stamp but not its content, which then need not be read again."""
        found = await self._slot.backend.stat(move.new)
        if all(
            getattr(found, same) == getattr(move.found, same) for same in ("st_ino", "st_size", "st_mtime_ns")
        ):
            self._saved[move.new] = saved._replace(stamp=stamp_of(found))

    async def _catch_up(
        self, path: str, found: Stat, node: Stored | None, file: File | None = None
    ) -> _Saved | None:
        """Bring history level with the file. None if it keeps no versions of it."""
        if node in self._drafts and node is not None:
            return await self._finish(node)
        if node is not None and not node.present:
            return None
        saved = self._saved.get(path)
        if saved is not None and saved.stamp == stamp_of(found) and saved.epoch == self._history.epoch:
            return saved
        return await self._record(self._outsider, Action.FOUND, path, found, file)

    async def _finish(self, node: Stored) -> _Saved | None:
        draft = self._drafts.pop(node)
        author, file = draft.handle.caller.author, draft.handle.file
        found = await file.stat()
        action = draft.action if node.present else Action.STRAY
        base = draft.base if draft.stamp == stamp_of(found) else None
        return await self._record(author, action, node.path, found, file, base)

    async def _commit(self, saved: _Saved) -> None:
        if saved.version > self._history.committed:
            await self._history.commit()

    async def _record(
        self,
        author: Author,
        action: Action,
        path: str,
        found: Stat,
        file: File | None = None,
        base: _Saved | None = None,
    ) -> _Saved | None:
        if not is_versioned(path):
            return None
        state, hasher = await self._capture(path, found, file, base)
        if state is None:
            return None
        history, last = self._history, self._saved.get(path)
        if action is Action.FOUND and last is not None and last.epoch == history.epoch:
            state = await _as_append_to(last, state)

        def record(db: Database) -> _Saved:
            version = self._recorder(author).state(db, path, action, state)
            appender = author if action is Action.APPEND else None
            return _Saved(stamp_of(found), state.size, hasher, history.epoch, version, appender)

        try:
            saved = await history.run(record, slow=len(state.data) > _SLOW_BYTES)
        except LookupError:  # What it was appended to has just been pruned or redacted.
            self._saved.pop(path, None)
            return await self._record(author, action, path, found, file)
        if action is not Action.STRAY:
            if len(self._saved) >= _REMEMBERED_PATHS:
                del self._saved[next(iter(self._saved))]
            self._saved[path] = saved
        return saved

    async def _capture(
        self, path: str, found: Stat, file: File | None, base: _Saved | None
    ) -> "tuple[State | None, _Hash | None]":
        mode = stat.S_IMODE(found.st_mode)
        if stat.S_ISDIR(found.st_mode):
            return State(Kind.FOLDER, mode), None
        if stat.S_ISLNK(found.st_mode):
            target = kernel.encode(await read_target(self._slot, path))
            return State(Kind.LINK, mode, len(target), hashlib.sha256(target).digest(), target), None
        if not stat.S_ISREG(found.st_mode):
            return None, None
        if found.st_size > self._slot.spec.rules.history_max_file:
            return State(Kind.FILE, mode, found.st_size), None

        start, hasher, base_digest = 0, hashlib.sha256(), None
        if base is not None and base.hasher is not None and 0 < base.size <= found.st_size:
            start, hasher, base_digest = base.size, base.hasher.copy(), base.hasher.digest()
        data = await self._read(path, file, start, found.st_size - start)
        if len(data) > _SLOW_BYTES:
            await trio.to_thread.run_sync(hasher.update, data)
        else:
            hasher.update(data)
        return State(Kind.FILE, mode, start + len(data), hasher.digest(), data, base_digest), hasher

    async def _read(self, path: str, file: File | None, offset: int, size: int) -> bytes:
        if file is not None:
            return await file.read(offset, size)
        with contextlib.closing(await self._slot.backend.open(path, os.O_RDONLY)) as opened:
            return await opened.read(offset, size)

    def _recorder(self, author: Author) -> Recorder:
        return Recorder(self._slot.spec.address, author, clock.now().latest)


async def _as_append_to(last: _Saved, state: State) -> State:
    """A file that others only append to must not be stored whole each time it is found."""
    if last.hasher is None or state.kind is not Kind.FILE or not 0 < last.size < len(state.data):
        return state
    start = memoryview(state.data)[: last.size]
    digest = (
        await trio.to_thread.run_sync(hashlib.sha256, start)
        if last.size > _SLOW_BYTES
        else hashlib.sha256(start)
    )
    if digest.digest() != last.hasher.digest():
        return state
    return state._replace(data=state.data[last.size :], base=digest.digest())
