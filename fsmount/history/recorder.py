"""Feeding history from a memory's changes.

Two duties. Before anything is destroyed, `_preserve` makes sure that history has it, or fails the
operation. After a change, its author and result are recorded; that cannot fail the change, and if it is
lost, the next `_preserve` still finds the content in the file. So all but `_preserve` pass over any OSError.
"""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import trio

from backends.interface import File, PlainStat, Stat
from backends.locks import Pace
from fsmount.history import large_files, queries
from fsmount.history.database import History, HistoryError
from fsmount.history.large_files import large_stamp_of
from fsmount.history.recording import Capture, NewState, Recorder
from fsmount.host import clock
from fsmount.vfs.cache import stamp_of
from fsmount.vfs.slots import changes
from fsmount.vfs.slots.changes import Move
from fsmount.vfs.slots.file_nodes import FileNode, OpenFile, SlotRoot
from fsmount.vfs.slots.service import lstat
from fsmount.vfs.slots.slot import Observer
from fsmount.vfs.slots.symlinks import read_target
from policy.addresses import SlotPath
from policy.callers import Author
from policy.edits import Kind, LargeContent
from policy.errors import Refusal
from policy.versions import Action, Gap, is_kept

if TYPE_CHECKING:
    from hashlib import _Hash

_SLOW_BYTES = 128 * 1024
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
    large_stamp: int | None
    """Of a large file, whose version comes without a copy."""


class _Draft:
    """An author's changes to an open file that are not yet a version."""

    __slots__ = ("action", "base", "handle", "stamp")

    def __init__(self, handle: OpenFile, action: Action, st: Stat, base: _Saved | None = None) -> None:
        self.handle = handle
        self.action = action
        self.stamp = stamp_of(st)
        self.base = base


class VersionRecorder(Observer):
    def __init__(self, root: SlotRoot, history: History) -> None:
        self._root = root
        self._slot = slot = root.slot
        self._outsider = slot.backend.outsider
        self._records_changes = not slot.traits.remote
        """A remote memory commits each change with its version, and lacks only the strays."""
        self._history = history
        self._drafts: dict[FileNode, _Draft] = {}
        self._saved: dict[str, _Saved] = {}
        self._starters: dict[str, Capture] = {}
        slot.on(changes.Created, self._created)
        slot.on(changes.Resumed, self._resumed)
        slot.on(changes.Write, self._write)
        slot.on(changes.Truncate, self._truncate)
        slot.on(changes.Modified, self._modified)
        slot.on(changes.AppendedToUnseen, self._appended_to_unseen)
        slot.on(changes.SetMode, self._set_mode)
        slot.on(changes.Changed, self._changed)
        slot.on(changes.Applied, self._applied)
        slot.on(changes.Recovered, self._recovered)
        slot.on(changes.Committed, self._committed)
        slot.on(changes.Remove, self._remove)
        slot.on(changes.Removed, self._removed)
        slot.on(changes.Move, self._move)
        slot.on(changes.Moved, self._moved)

    async def _created(self, change: changes.Created) -> None:
        self._drafts[change.handle.node] = _Draft(change.handle, Action.CREATE, change.st)

    async def _resumed(self, change: changes.Resumed) -> None:
        """Record what the handle wrote under an earlier daemon as its author's change."""
        handle, node = change.handle, change.handle.node
        appends = handle.flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND
        with contextlib.suppress(OSError):
            action = await self._unless_new(node.path, Action.APPEND if appends else Action.WRITE)
            action = action if node.present else Action.STRAY
            await self._record(handle.caller.author, action, node.path, change.st, handle.file)

    async def _recovered(self, change: changes.Recovered) -> None:
        author, path = change.author, change.path
        with contextlib.suppress(OSError):
            if st := await lstat(self._slot, path):
                await self._record(author, await self._unless_new(path, Action.WRITE), path, st)
            elif self._records_changes:
                await self._history.run(lambda db: self._recorder(author).absence(db, path))

    async def _unless_new(self, path: str, action: Action) -> Action:
        head = await self._history.run(lambda db: queries.head(db, self._slot.spec.address, path))
        return action if head and head.kind else Action.CREATE

    async def _write(self, change: changes.Write) -> None:
        handle, st = change.handle, change.st
        assert st is not None
        node, draft, appends = handle.node, self._drafts.get(handle.node), change.only_appends
        if draft is not None and draft.handle.caller.author == handle.caller.author:
            if draft.base and draft.stamp != stamp_of(st):
                draft.base = None
            if appends or draft.action is not Action.APPEND:
                return
        await self._detach(node.path, st, has_name=node.present)
        if not appends:
            await self._preserve(node.path, st, node, handle.file)
            self._drafts[node] = _Draft(handle, Action.WRITE, st)
            return
        base = None
        with contextlib.suppress(OSError):  # An append destroys nothing, so it goes ahead without history.
            base = await self._catch_up(node.path, st, node, handle.file)
            if base is not None and base.appender != handle.caller.author:
                await self._commit(base)
        self._drafts[node] = _Draft(handle, Action.APPEND, st, base)

    async def _truncate(self, change: changes.Truncate) -> None:
        handle, st = change.handle, change.st
        draft = self._drafts.get(handle.node)
        if draft is None or draft.handle is not handle or draft.action is Action.APPEND:
            await self._detach(handle.node.path, st, has_name=handle.node.present)
            await self._preserve(handle.node.path, st, handle.node, handle.file)
            self._drafts[handle.node] = _Draft(handle, Action.WRITE, st)

    async def _modified(self, change: changes.Modified) -> None:
        if draft := self._drafts.get(change.node):
            draft.stamp = stamp_of(change.st)
        elif change.before and self._is_large(change.st):
            path, stamps = change.node.path, (large_stamp_of(change.before), large_stamp_of(change.st))
            with contextlib.suppress(HistoryError):
                await self._history.run(lambda db: self._recorder(self._outsider).restamp(db, path, *stamps))

    async def _appended_to_unseen(self, change: changes.AppendedToUnseen) -> None:
        """Record the outside change by itself, so that it does not count as the appender's."""
        handle, node = change.handle, change.handle.node
        self._drafts.pop(node, None)
        with contextlib.suppress(OSError):
            base = await self._record(self._outsider, Action.OBSERVED, node.path, change.under, handle.file)
            self._drafts[node] = _Draft(handle, Action.APPEND, change.st, base)

    async def _set_mode(self, change: changes.SetMode) -> None:
        if self._root.known(change.path) not in self._drafts:
            with contextlib.suppress(OSError):
                await self._catch_up(change.path, change.st, None)

    async def _changed(self, change: changes.Changed) -> None:
        author, path, st = change.caller.author, change.path, change.st
        if self._root.known(path) not in self._drafts:
            # What has been appended since is found later, as an outside change.
            if change.data is not None and len(change.data) != st.st_size and not self._is_large(st):
                st = PlainStat(st.st_mode, st.st_uid, st.st_gid, len(change.data), 0, 0, 0)
            with contextlib.suppress(OSError):
                await self._record(author, change.action, path, st, change.data, copy_of=change.large)

    async def _applied(self, change: changes.Applied) -> None:
        with contextlib.suppress(HistoryError):
            await self._history.commit()

    async def _committed(self, change: changes.Committed) -> None:
        draft = self._drafts.get(change.handle.node)
        if draft is not None and draft.handle.caller.author == change.handle.caller.author:
            with contextlib.suppress(OSError):
                await self._finish(change.handle.node)

    async def observe(self, path: str) -> None:
        """Record a path that may have changed directly in the store. Raises OSError."""
        address, recorder = self._slot.spec.address, self._recorder(self._outsider)
        async with self._slot.lock:
            if (node := self._root.known(path)) in self._drafts:
                return
            st = await lstat(self._slot, path)
            head = await self._history.run(lambda db: queries.head(db, address, path))
            if (
                head is None
                and path in self._slot.spec.starters
                and not await self._starter_has_changed(path, st)
            ):
                return
            if st is None:
                await self._slot.backend.stat("")  # Raises if it is the whole memory that is away.
                self._saved.pop(path, None)
                await self._history.run(lambda db: recorder.absence(db, path))
            elif not (head and head.gap is Gap.REDACTED and st.st_ctime_ns / 1e9 < head.time):
                await self._catch_up(path, st, node)

    async def _starter_has_changed(self, path: str, st: Stat | None) -> bool:
        """Whether a new memory's starter file has changed. Until then it gets no version."""
        data = self._slot.spec.starters[path]
        if st is not None and data is None:
            return not stat.S_ISDIR(st.st_mode)
        is_alike = st is not None and stat.S_ISREG(st.st_mode) and st.st_size == len(data or b"")
        if st and data and is_alike and await self._read(path, None, 0, len(data)) == data:
            self._starters[path] = Capture.of(Kind.FILE, stat.S_IMODE(st.st_mode), data)
            return False
        if state := self._starters.pop(path, None):
            recorder = self._recorder(self._outsider)
            await self._history.run(lambda db: recorder.state(db, path, Action.OBSERVED, state))
        return True

    async def _remove(self, change: changes.Remove) -> None:
        if change.is_rewrite:
            await self._detach(change.path, change.st, has_name=True)
        await self._preserve(change.path, change.st, change.node, moves=not change.is_rewrite)

    async def _detach(self, path: str, st: Stat, *, has_name: bool) -> None:
        """A file with a name too many may be history's own copy, which must not change with it."""
        if st.st_nlink > has_name and self._records_changes:
            with _refusing(path):
                await large_files.detach(self._history, st)

    async def _preserve(
        self, path: str, st: Stat, node: FileNode | None, file: File | None = None, *, moves: bool = False
    ) -> None:
        """Make sure that history has what is at `path`, past a crash too. Raises a Refusal if it cannot."""
        with _refusing(path):
            while saved := await self._catch_up(path, st, node, file):
                await self._commit(saved)
                await self._save_if_large(saved, file, moves=moves)
                if saved.epoch == self._history.epoch:
                    return

    async def _save_if_large(self, saved: _Saved, file: File | None, *, moves: bool) -> None:
        if saved.large_stamp is not None and (
            version := await self._history.run(lambda db: queries.by_id(db, saved.version))
        ):
            descriptor = file.descriptor if file else None
            await large_files.save(self._history, self._slot, version, descriptor, moves=moves)

    async def _removed(self, change: changes.Removed) -> None:
        author, path = change.caller.author, change.path
        if not change.replaced and is_kept(path) and self._records_changes:
            self._saved.pop(path, None)
            removal = partial(self._recorder(author).removal, path=path)
            if not self._history.defer(SlotPath(self._slot.spec.address, path), removal):
                with contextlib.suppress(HistoryError):
                    await self._history.run(removal)

    async def _move(self, move: Move) -> None:
        # The arrival is recorded as a copy of the last version under the old name, so that must be current.
        pace = Pace()
        for old, new, st in move.each():
            node = self._root.known(old)
            if is_kept(new):
                with contextlib.suppress(OSError):
                    await self._catch_up(old, st, node)
            else:
                await self._preserve(old, st, node)
            await pace()

    async def _moved(self, change: changes.Moved) -> None:
        author, moves, replacing = change.caller.author, change.moves, change.replacing
        steps = [step for move in moves for step in move.each() if self._records_changes]
        carried = self._saved.get(moves[0].old)
        for old, new, _ in steps:
            self._saved.pop(old, None)
            self._saved.pop(new, None)
        with contextlib.suppress(OSError):
            arrived = await self._record_moves(author, steps, moves[0].new if replacing else None)
            if carried and carried.stamp == stamp_of(moves[0].st) and moves[0].new in arrived:
                await self._carry(carried._replace(version=arrived[moves[0].new], appender=None), moves[0])
            for old, new, st in steps:
                if not is_kept(old):
                    await self._record(author, Action.WRITE if replacing else Action.CREATE, new, st)

    async def _record_moves(
        self, author: Author, steps: list[tuple[str, str, Stat]], replaced: str | None
    ) -> dict[str, int]:
        """Returns the new versions, by path. All depart before any arrives, for the sake of an exchange."""
        recorder, run, pace = self._recorder(author), self._history.run, Pace()
        departed, arrived = [], {}
        for old, new, _ in steps:
            if is_kept(old):
                leave = partial(recorder.departure, old=old, new=new, replacing=new == replaced)
                departed.append(await run(leave))
                await pace()
        for version in departed:
            if version is not None and is_kept(version.path):
                arrive = partial(recorder.arrival, new=version, replacing=version.path == replaced)
                arrived[version.path] = await run(arrive)
                await pace()
        return arrived

    async def _carry(self, saved: _Saved, move: Move) -> None:
        """Keep what is known of a renamed file, whose stamp has changed but not its content."""
        st = await self._slot.backend.stat(move.new)
        if all(getattr(st, same) == getattr(move.st, same) for same in ("st_ino", "st_size", "st_mtime_ns")):
            self._saved[move.new] = saved._replace(stamp=stamp_of(st))

    async def _catch_up(
        self, path: str, st: Stat, node: FileNode | None, file: File | None = None
    ) -> _Saved | None:
        """Record the file, unless history has it already. None if it keeps no versions of it."""
        if node in self._drafts and node is not None:
            return await self._finish(node)
        if node is not None and not node.present:
            return None
        saved = self._saved.get(path)
        if saved is not None and saved.stamp == stamp_of(st) and saved.epoch == self._history.epoch:
            return saved
        return await self._record(self._outsider, Action.OBSERVED, path, st, file)

    async def _finish(self, node: FileNode) -> _Saved | None:
        draft = self._drafts.pop(node)
        author, file = draft.handle.caller.author, draft.handle.file
        st = await file.stat()
        action = draft.action if node.present else Action.STRAY
        base = draft.base if draft.stamp == stamp_of(st) else None
        return await self._record(author, action, node.path, st, file, base)

    async def _commit(self, saved: _Saved) -> None:
        if saved.version > self._history.committed:
            await self._history.commit()

    async def _record(
        self,
        author: Author,
        action: Action,
        path: str,
        st: Stat,
        file: File | bytes | None = None,
        base: _Saved | None = None,
        copy_of: LargeContent | None = None,
    ) -> _Saved | None:
        if not is_kept(path) or not (self._records_changes or action is Action.STRAY):
            return None
        state, hasher = await self._capture(path, st, file, base)
        if state is None:
            return None
        state = state._replace(copy_of=copy_of.number) if copy_of else state
        history, last = self._history, self._saved.get(path)
        if action is Action.OBSERVED and last is not None and last.epoch == history.epoch:
            state = await _as_append_to(last, state)
        try:
            version = await self._store(NewState(self._recorder(author), path, action, state), base)
        except LookupError:  # What it was appended to has just been pruned or redacted.
            self._saved.pop(path, None)
            return await self._record(author, action, path, st, file)
        appender = author if action is Action.APPEND else None
        saved = _Saved(stamp_of(st), state.size, hasher, history.epoch, version, appender, state.stamp)
        if action is not Action.STRAY:
            if len(self._saved) >= _REMEMBERED_PATHS:
                del self._saved[next(iter(self._saved))]
            self._saved[path] = saved
        elif not isinstance(file, bytes):  # It is gone once it is closed.
            await self._save_if_large(saved, file, moves=False)
        return saved

    async def _store(self, new: NewState, base: _Saved | None) -> int:
        """Returns the version's id; or, if it waits for the next batch, the lowest uncommitted id."""
        history, place = self._history, SlotPath(new.recorder.slot, new.path)
        # Within an epoch no content vanishes, so the batch will find the base of an append.
        can_wait = new.action is not Action.OBSERVED and new.state.stamp is None
        if can_wait and (base is None or base.epoch == history.epoch):
            earlier = history.deferred.get(place)
            whole = new.joined_to(earlier) or new
            replacing = None if whole is new else earlier
            if len(whole.state.data) <= _SLOW_BYTES and history.defer(place, whole, replacing):
                return history.committed + 1
        return await history.run(new, slow=len(new.state.data) > _SLOW_BYTES)

    async def _capture(
        self, path: str, st: Stat, file: File | bytes | None, base: _Saved | None
    ) -> "tuple[Capture | None, _Hash | None]":
        mode = stat.S_IMODE(st.st_mode)
        if stat.S_ISDIR(st.st_mode):
            return Capture(Kind.FOLDER, mode), None
        if stat.S_ISLNK(st.st_mode):
            return Capture.of(Kind.LINK, mode, os.fsencode(await read_target(self._slot, path))), None
        if not stat.S_ISREG(st.st_mode):
            return None, None
        if self._is_large(st):
            grown_from = base.large_stamp if base else None
            return Capture(Kind.FILE, mode, st.st_size, stamp=large_stamp_of(st), grown_from=grown_from), None

        start, hasher, base_digest = 0, hashlib.sha256(), None
        if base is not None and base.hasher is not None and 0 < base.size <= st.st_size:
            start, hasher, base_digest = base.size, base.hasher.copy(), base.hasher.digest()
        data = await self._read(path, file, start, st.st_size - start)
        digest = await _digest(hasher, data)
        return Capture(Kind.FILE, mode, start + len(data), digest, data, base_digest), hasher

    def _is_large(self, st: Stat) -> bool:
        """A remote file has to be sealed, and a page is redacted as a page. So the database has those."""
        traits = self._slot.traits
        return st.st_size > self._slot.spec.rules.history_max_file and not (traits.remote or traits.imported)

    async def _read(self, path: str, file: File | bytes | None, offset: int, size: int) -> bytes:
        if isinstance(file, bytes):
            return file[offset : offset + size]
        if file is not None:
            return await file.read(offset, size)
        with contextlib.closing(await self._slot.backend.open(path, os.O_RDONLY)) as opened:
            return await opened.read(offset, size)

    def _recorder(self, author: Author) -> Recorder:
        return Recorder(self._slot.spec.address, author, clock.now().latest)


@contextlib.contextmanager
def _refusing(path: str) -> Iterator[None]:
    """Around saving a file's old content: a failure gets its reason."""
    reason = "The old content could not be saved, so nothing was changed"
    try:
        yield
    except HistoryError as error:
        raise Refusal(error.errno or errno.EIO, path, reason, str(error.strerror)) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Refusal(error.errno, path, reason, "Free some room on the store's disk") from None
        if error.errno not in (errno.EACCES, errno.EBADF):
            raise
        reason = "History cannot read the old content to save it, so nothing was changed"
        raise Refusal(errno.EACCES, path, reason, "Make the file readable first: chmod u+r") from None


async def _as_append_to(last: _Saved, state: Capture) -> Capture:
    """`state` as an append to `last`, if it is one: a growing log must not be stored whole each time."""
    if last.hasher is None or state.kind is not Kind.FILE or not 0 < last.size < len(state.data):
        return state
    start = await _digest(hashlib.sha256(), memoryview(state.data)[: last.size])
    return (
        state._replace(data=state.data[last.size :], base=start) if start == last.hasher.digest() else state
    )


async def _digest(hasher: "_Hash", more: bytes | memoryview) -> bytes:
    if len(more) > _SLOW_BYTES:
        await trio.to_thread.run_sync(hasher.update, more)
    else:
        hasher.update(more)
    return hasher.digest()
