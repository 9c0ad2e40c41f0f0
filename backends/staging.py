"""Carrying out several edits of a local folder, all or none, also across a crash. Everything here blocks.

New contents are first written to a hidden folder at the slot's top. Then a list of steps is saved in the
store's state, and from that moment the edits count as made: each step can be repeated, so the next daemon
finishes what this one began.
"""

import contextlib
import errno
import fcntl
import itertools
import json
import operator
import os
import secrets
import signal
import stat
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from backends import syscalls
from backends.anchor import (
    Anchor,
    Cursor,
    append_all,
    closing,
    failure,
    open_file,
    path_of,
    readable,
    rename,
    sync_folder,
    write_all,
)
from backends.purging import purge
from backends.store import Store
from policy.callers import Author
from policy.edits import Edit, Kind, Outdated, with_what_was_added
from policy.names import STAGING_PREFIX

_FOLDER = "edits"
_WRITERS_TIMEOUT_SECONDS = 0.05
LATE_WRITERS_SECONDS = 0.5
"""How long those who write into a file that has just been replaced are waited for."""
_MOST_SYNCED_SINGLY = 200
"""For more files, it is quicker to wait once for the whole filesystem."""


class StagingStep(NamedTuple):
    verb: str
    """`remove`, `mkdir`, `chmod`, `put` for a rename from the staging folder, or `overwrite` in place."""
    path: str
    staged: str = ""
    inode: int | None = None
    """The inode that was at the path. Whatever else is found there is left alone."""
    size: int | None = None
    checksum: int = 0
    """The CRC of the old file's first `size` bytes. What follows them was appended, and is kept."""
    mode: int = 0


class Intent(NamedTuple):
    """Edits that are under way."""

    name: str
    """The staging folder's name."""
    slot: str
    author: Author
    steps: Sequence[StagingStep] = ()


def unfinished(store: Store) -> list[Intent]:
    """The edits that an earlier daemon began and did not finish."""
    saved = (json.loads(file.read_bytes() or "0") for file in store.state.glob(f"{_FOLDER}/*.json"))
    return [
        Intent(name, slot, Author(*author), [StagingStep(*step) for step in steps])
        for name, slot, author, steps in filter(None, saved)
    ]


def new_intent(slot: str, author: Author) -> Intent:
    return Intent(STAGING_PREFIX + secrets.token_hex(6), slot, author)


class Staging:
    def __init__(self, store: Store, anchor: Anchor, full: Callable[[str], str], intent: Intent) -> None:
        """`full` gives the path below `anchor` of a path in the slot."""
        self._store, self._anchor, self._full, self.intent = store, anchor, full, intent
        self._folder, self._file = full(intent.name), f"{_FOLDER}/{intent.name}.json"
        self.names: dict[str, str] = {}
        """For each edited path, the name of its new content in the staging folder."""

    def begin(self) -> None:
        self._store.save(self._file, json.dumps(self.intent))
        with self._anchor.folder(self._full("")) as top:
            os.mkdir(self.intent.name, 0o700, dir_fd=top)

    def stage(self, edit: Edit) -> None:
        """Write an edit's new file or link. A copy is left empty, for the caller to fill."""
        if edit.new is None or edit.new.kind is Kind.FOLDER:
            return
        name = self.names[edit.path] = str(len(self.names))
        with self._anchor.folder(self._folder) as folder:
            if edit.new.kind is Kind.LINK:
                os.symlink(edit.new.data or b"", name, dir_fd=folder)
                return
            with closing(open_file(folder, name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)) as file:
                if len(self.names) <= _MOST_SYNCED_SINGLY:
                    append_all(file, edit.new.data or b"")
                else:
                    write_all(file, edit.new.data or b"", 0)

    def commit(self, edits: Sequence[Edit], open_for_writing: Collection[str]) -> None:
        """Save the steps, then take them. Nothing changes before that. `edits` are in working order."""
        with contextlib.closing(Cursor(self._anchor)) as cursor, self._anchor.folder(self._folder) as staging:
            steps = [step for edit in edits for step in self._steps(cursor, staging, edit, open_for_writing)]
            if len(self.names) > _MOST_SYNCED_SINGLY:
                with closing(readable(staging)) as folder:
                    syscalls.syncfs(folder)
            sync_folder(".", staging)
        # An overwrite comes first: where room cannot be reserved it may fail, and then nothing has changed.
        steps.sort(key=lambda step: step.verb != "overwrite")
        # A folder gets its mode last, since that may forbid putting files in it.
        modes = [step for step in reversed(steps) if step.verb == "chmod"]
        self.intent = self.intent._replace(steps=[step for step in steps if step.verb != "chmod"] + modes)
        self._store.save(self._file, json.dumps(self.intent), durable=True)
        self.finish()

    def _steps(
        self, cursor: Cursor, staging: int, edit: Edit, in_place: Collection[str]
    ) -> Iterator[StagingStep]:
        path, old, new, _ = edit
        staged = self.names.setdefault(path, str(len(self.names)))
        step = StagingStep("put", path, staged, mode=new.mode if new else 0)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):  # Then another step makes it.
            folder, _ = cursor.parent_of(self._full(path))
            if not (edit.sets_mode_only or os.access(".", os.W_OK, dir_fd=folder)):
                raise failure(errno.EACCES)
        if old is not None:
            folder, name = cursor.parent_of(self._full(path))
            st = os.lstat(name, dir_fd=folder)
            step = step._replace(inode=st.st_ino)
            if edit.sets_mode_only:
                yield step._replace(verb="chmod")
                return
            if old.text is not None:
                step = step._replace(size=len(old.text), checksum=zlib.crc32(old.text))
                with closing(open_file(folder, name, os.O_RDONLY)) as file:
                    if os.pread(file, len(old.text), 0) != old.text:
                        raise Outdated(path)
            if not edit.is_rewrite:
                yield step._replace(verb="remove")
                step = step._replace(inode=None, size=None)
            elif path in in_place or st.st_nlink > 1 or _stays_open_for_writing(folder, name):
                step = step._replace(verb="overwrite", size=st.st_size if step.size is None else step.size)
        if new is not None and new.kind is Kind.FOLDER:
            yield from (step._replace(verb="mkdir"), step._replace(verb="chmod", inode=None))
        elif new is not None:
            if new.text is not None:  # What has been appended since it was staged follows now.
                with closing(open_file(staging, step.staged, os.O_WRONLY | os.O_CREAT, 0o600)) as file:
                    append_all(file, new.text[os.fstat(file).st_size :])
            if step.verb == "overwrite":
                _prepare_overwrite(*cursor.parent_of(self._full(path)), staging, step)
            yield step

    def finish(self) -> None:
        """Take each step that has not been taken yet."""
        with contextlib.closing(Cursor(self._anchor)) as cursor, self._anchor.folder(self._folder) as staging:
            changed = set()
            for step in self.intent.steps:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    place = cursor.parent_of(self._full(step.path), create=step.verb == "mkdir")
                    _take(step, *place, staging)
                changed.add(self._full(step.path).rpartition("/")[0])
            for folder in sorted(changed):
                with contextlib.suppress(OSError):  # The edits are made, so nothing may fail them now.
                    sync_folder(".", cursor.enter(folder))

    def discard(self) -> None:
        with contextlib.suppress(OSError):  # What stays is hidden, and only takes room.
            purge(self._anchor, self._folder, lambda: None)
        (self._store.state / self._file).unlink(missing_ok=True)


def _take(step: StagingStep, folder: int, name: str, staging: int) -> None:
    try:
        st = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        st = None
    is_old = st is not None and st.st_ino == step.inode
    if step.verb == "remove" and st and is_old and step.size in (None, st.st_size):
        (os.rmdir if stat.S_ISDIR(st.st_mode) else os.unlink)(name, dir_fd=folder)
    elif step.verb == "mkdir" and st is None:
        os.mkdir(name, 0o700, dir_fd=folder)
    elif step.verb == "chmod" and (is_old or step.inode is None):
        _chmod(folder, name, step.mode)
    elif step.verb == "overwrite" and is_old:
        _overwrite(step, folder, name, staging)
    elif step.verb == "put" and st and is_old and step.size is not None:
        _replace(step, st, folder, name, staging)
    elif step.verb == "put" and (st is None or is_old):
        _chmod(staging, step.staged, step.mode)
        rename(staging, step.staged, folder, name)


def _replace(step: StagingStep, st: os.stat_result, folder: int, name: str, staging: int) -> None:
    """Rename the staged file over the old one, and carry over what programs append in the store meanwhile."""
    with contextlib.ExitStack() as stack:
        new = stack.enter_context(open(open_file(staging, step.staged, os.O_RDWR), "rb", 0))
        old = stack.enter_context(open(open_file(folder, name, os.O_RDONLY), "rb", 0))
        exclude_writers(old.fileno())
        text, now = new.readall(), old.readall()
        if zlib.crc32(start := now[: step.size]) != step.checksum:
            return  # Somebody has rewritten it since a crash.
        append_all(new.fileno(), with_what_was_added(text, start, now)[len(text) :])
        with contextlib.suppress(PermissionError):
            os.fchown(new.fileno(), st.st_uid, st.st_gid)
        os.fchmod(new.fileno(), step.mode)
        rename(staging, step.staged, folder, name)
        # A program that was held up in `open` now appends to the old file.
        with contextlib.suppress(OSError):  # There was no lease to give back.
            fcntl.fcntl(old, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        exclude_writers(old.fileno(), LATE_WRITERS_SECONDS)
        append_all(new.fileno(), old.readall())


def _overwrite(step: StagingStep, folder: int, name: str, staging: int) -> None:
    """Put the staged text into the file itself, so that those who have it open go on appending to it."""
    new, old = (_read(staging, staged) for staged in (step.staged, f"{step.staged}.old"))
    with open(open_file(folder, name, os.O_RDWR), "rb", 0) as file:
        fd, now = file.fileno(), file.readall()
        # A crash may have left the start of the new text, followed by the rest of the old.
        is_whole = now.startswith((new, old))
        written = len(new) * now.startswith(new) if is_whole else _common_length(now, new)
        if now[written : len(old)] == old[written:]:
            text = with_what_was_added(new, old, old + now[max(len(old), written) :])
            try:
                write_all(fd, text, 0)
            except OSError:
                os.ftruncate(fd, len(now))
                write_all(fd, now[: _common_length(os.pread(fd, len(now), 0), text)], 0)
                raise
            end = max(len(now), len(text))
            while late := os.pread(fd, 1 << 20, end):
                write_all(fd, late, len(text))
                text, end = text + late, end + len(late)
            os.ftruncate(fd, len(text))
        os.fchmod(fd, step.mode)
        os.fsync(fd)
    os.unlink(step.staged, dir_fd=staging)


def _common_length(one: bytes, other: bytes) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _prepare_overwrite(folder: int, name: str, staging: int, step: StagingStep) -> None:
    """Fail now, while nothing has changed. The copy tells after a crash how far the overwriting got."""
    with closing(open_file(folder, name, os.O_RDWR)) as file:
        syscalls.reserve(file, os.lstat(step.staged, dir_fd=staging).st_size)
    with closing(open_file(staging, f"{step.staged}.old", os.O_WRONLY | os.O_CREAT, 0o600)) as copy:
        append_all(copy, _read(folder, name)[: step.size])


def _stays_open_for_writing(folder: int, name: str) -> bool:
    with closing(open_file(folder, name, os.O_RDONLY)) as file:
        return not exclude_writers(file)


def exclude_writers(fd: int, seconds: float = _WRITERS_TIMEOUT_SECONDS) -> bool:
    """Take a lease, which holds up any `open` for writing. False if a writer has the file open throughout."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # The default, SIGIO, would end the daemon.
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(1e-4)
        except OSError:
            return False  # There are no leases here, so a writer cannot be ruled out.
        else:
            return True


def _read(folder: int, name: str) -> bytes:
    with open(open_file(folder, name, os.O_RDONLY), "rb") as file:
        return file.read()


def _chmod(folder: int, name: str, mode: int) -> None:
    with closing(open_file(folder, name, os.O_PATH)) as held:
        if not stat.S_ISLNK(os.fstat(held).st_mode):
            os.chmod(path_of(held), mode)
