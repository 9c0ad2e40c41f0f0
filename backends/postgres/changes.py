"""Each kind of change, checked against what the database holds at that moment."""

import errno
import os
import stat
import time
from collections.abc import Mapping, Sequence

from backends.anchor import RENAME_EXCHANGE, RENAME_NOREPLACE, failure
from backends.interface import Metadata
from backends.postgres.entries import Copy, RemoteEntry, folder_of, new_entry
from backends.postgres.transaction import Transaction
from policy import remote
from policy.edits import Edit, Kind, with_what_was_added


def _touch_folder(transaction: Transaction, path: str) -> None:
    """For a name that comes or goes."""
    folder = transaction.get(folder_of(path))
    if folder is None or not stat.S_ISDIR(folder.st_mode):
        raise failure(errno.ENOTDIR if folder else errno.ENOENT)
    transaction.put(folder.modified(0))


def _unchanged(transaction: Transaction, path: str, seen: RemoteEntry | None) -> RemoteEntry | None:
    """What is at `path`. To be destroyed, it has to be what the caller has seen and history has kept."""
    transaction.fetch(path, folder_of(path))
    transaction.refuse_leased(path)
    now = transaction.get(path)
    if (now and now.version) != (seen and seen.version):
        raise remote.overtaken(path)
    return now


def create(entry: RemoteEntry, transaction: Transaction) -> RemoteEntry:
    transaction.fetch(entry.path, folder_of(entry.path))
    if transaction.get(entry.path):
        raise failure(errno.EEXIST)
    _touch_folder(transaction, entry.path)
    return transaction.write(entry, b"") if stat.S_ISREG(entry.st_mode) else transaction.put(entry)


def replace(base: RemoteEntry | None, new: Copy, kept: int, transaction: Transaction) -> RemoteEntry:
    """Compare and swap. `base` is None for a new file. Its content is the first `kept` bytes of the new."""
    entry, path = new.entry, new.entry.path
    transaction.fetch(path, folder_of(path))
    now, appended = transaction.get(path), b""
    if base and now and now.version[:2] == base.version[:2] and now.pieces > base.pieces:
        # Appends need no lease. Those that have landed meanwhile go on as if they had come just after this.
        appended = transaction.tables.content(now, Copy(base, b""))
        base, kept = now, 0
    _unchanged(transaction, path, base)
    if now is None or base is None:
        _touch_folder(transaction, entry.path)
    elif entry.st_mode == base.st_mode:
        entry = entry._replace(st_mode=now.st_mode)
    entry = transaction.write(entry, new.data, kept)
    if appended:
        transaction.write(entry.modified(entry.st_size + len(appended)), new.data + appended, entry.st_size)
    return entry


def append(
    have: Copy, is_new: bool, data: bytes, transaction: Transaction
) -> tuple[RemoteEntry | None, Copy]:
    """At the end as it is now. Returns what it landed on, and the result."""
    path = have.entry.path
    under = transaction.get(path)
    if not is_new and (under is None or under.st_ino != have.entry.st_ino):
        raise remote.overtaken(path)
    if under is None:
        _touch_folder(transaction, path)
    elif not stat.S_ISREG(under.st_mode):
        raise remote.overtaken(path)
    start = transaction.tables.content(under, have) if under else b""
    remote.refuse_too_large(path, len(start) + len(data))
    whole = start + data
    return under, Copy(
        transaction.write((under or have.entry).modified(len(whole)), whole, len(start)), whole
    )


def with_metadata(entry: RemoteEntry, metadata: Metadata) -> RemoteEntry:
    return entry._replace(
        st_mode=entry.st_mode if metadata.mode is None else stat.S_IFMT(entry.st_mode) | metadata.mode,
        st_atime_ns=entry.st_atime_ns if metadata.atime_ns is None else metadata.atime_ns,
        st_mtime_ns=entry.st_mtime_ns if metadata.mtime_ns is None else metadata.mtime_ns,
        st_ctime_ns=time.time_ns(),
    )


def alter(seen: RemoteEntry, metadata: Metadata, transaction: Transaction) -> RemoteEntry:
    now = transaction.get(seen.path)
    if now is None or (now.st_ino != seen.st_ino and seen.path):
        raise remote.overtaken(seen.path)
    return transaction.put(with_metadata(now, metadata))


def remove(seen: RemoteEntry, transaction: Transaction) -> None:
    _unchanged(transaction, seen.path, seen)
    below = transaction.below(seen.path) if stat.S_ISDIR(seen.st_mode) else ()
    if any(transaction.get(entry.path) for entry in below):
        raise failure(errno.ENOTEMPTY)
    transaction.delete(seen.path)
    _touch_folder(transaction, seen.path)


def rename(old: str, new: str, flags: int, victim: RemoteEntry | None, transaction: Transaction) -> None:
    """The kernel has checked that the types fit, and that no folder goes into itself."""
    transaction.fetch(old, new, folder_of(old), folder_of(new))
    if transaction.get(old) is None or (flags & RENAME_EXCHANGE and transaction.get(new) is None):
        raise failure(errno.ENOENT)
    if flags & RENAME_NOREPLACE and transaction.get(new):
        raise failure(errno.EEXIST)
    if not flags and _unchanged(transaction, new, victim) and victim:
        remove(victim, transaction)
    moved = []
    for source, destination in [(old, new), (new, old)] if flags & RENAME_EXCHANGE else [(old, new)]:
        top = transaction.get(source)
        assert top is not None
        entries = [top, *(transaction.below(source) if stat.S_ISDIR(top.st_mode) else ())]
        transaction.refuse_leased(*(entry.path for entry in entries))
        for entry in entries:
            moved.append(entry._replace(path=destination + entry.path[len(source) :]))
            transaction.delete(entry.path)
    for entry in moved:
        transaction.put(entry)
    _touch_folder(transaction, old)
    _touch_folder(transaction, new)


def apply(
    edits: Sequence[Edit],
    seen: Mapping[str, RemoteEntry | None],
    copied: Mapping[str, bytes],
    transaction: Transaction,
) -> None:
    """`seen` is what history has kept of each path, and `copied` has the contents of the edits' sources."""
    transaction.fetch(*seen, *map(folder_of, seen))
    for edit in edits:
        (path, old, new, _), base, now = edit, seen[edit.path], transaction.get(edit.path)
        data = copied.get(path) or (new and new.data) or b""
        remote.refuse_too_large(path, len(data))
        if base and new and edit.sets_mode_only:
            alter(base, Metadata(new.mode), transaction)
        elif now and old and new and edit.is_rewrite:
            if old.data is not None:
                if not (text := transaction.tables.content(now)).startswith(old.data):
                    raise remote.overtaken(path)
                base, data = now, with_what_was_added(data, old.data, text)
            _unchanged(transaction, path, base)
            transaction.write(now.modified(len(data))._replace(st_mode=new.st_mode), data)
        else:
            if base and old:
                remove(base, transaction)
            if new and transaction.get(path):
                raise remote.overtaken(path)
            if new:
                target = os.fsdecode(data) if new.kind is Kind.LINK else ""
                made = create(new_entry(path, new.st_mode, target), transaction)
                if new.kind is Kind.FILE:
                    transaction.write(made, data)
