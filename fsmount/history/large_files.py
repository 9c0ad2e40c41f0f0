"""The contents of files over `history_max_file`, which are saved only when they are about to be destroyed.

Their versions name a content by a number, and have its first `size` bytes. Until it is saved, it is in the
one file that has it now. So that file's renames, modes and appends all make versions of the same content.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from functools import partial

import msgspec
import trio

from backends.anchor import closing, failure, open_file, write_all
from backends.ciphers import Cipher
from backends.interface import PlainStat, Stat
from fsmount.history import queries
from fsmount.history.database import Database, History
from fsmount.history.pieces import Piece
from fsmount.vfs.slots.slot import Slot
from policy.addresses import Address
from policy.edits import LargeContent
from policy.errors import Refusal
from policy.redacting import Secret
from policy.versions import Version, version_name


def large_stamp_of(st: Stat) -> int:
    """Tells a file's contents apart, whatever its name and mode."""
    return hash((st.st_ino, st.st_size, st.st_mtime_ns))


def _pieces_of(number: int, db: Database) -> list[Piece] | None:
    row = db.execute("SELECT pieces FROM large_contents WHERE id = ?", (number,)).fetchone()
    return msgspec.json.decode(row[0], type=list[Piece]) if row else None


def _saved(db: Database) -> list[int]:
    return [number for (number,) in db.execute("SELECT id FROM large_contents")]


async def _record(history: History, number: int, pieces: list[Piece]) -> None:
    row = number, msgspec.json.encode(pieces).decode()
    await history.run(lambda db: db.execute("REPLACE INTO large_contents VALUES (?, ?)", row))
    await history.commit()


async def save(history: History, slot: Slot, version: Version, file: int | None, *, moves: bool) -> None:
    """Save the content of a file's latest version. `moves`: the file is about to lose its name."""
    number, pieces = version.large, history.pieces

    def take(file: int) -> list[Piece]:
        return (moves and pieces.move_in(file, os.fstat(file))) or pieces.copy_in(file, version.size)

    async with history.changing_pieces:
        if number is None or await history.run(lambda db: queries.is_saved(db, number)):
            return
        with contextlib.ExitStack() as stack:
            if file is None:
                opened = await slot.backend.open(version.path, os.O_RDONLY)
                file = stack.enter_context(contextlib.closing(opened)).descriptor
                assert file is not None
            saved = await trio.to_thread.run_sync(take, file)
        await _record(history, number, saved)


async def detach(history: History, st: Stat) -> None:
    """Before a file that may have been moved to history is changed."""
    if history.pieces.holds(st):
        async with history.changing_pieces:
            await trio.to_thread.run_sync(history.pieces.detach, st)


class LargeReader:
    """Reads a content wherever it is by then, as the source of an edit or for a reader of its version."""

    def __init__(self, history: History, slot: Slot, content: LargeContent) -> None:
        self._history, self._slot, self._content = history, slot, content

    async def stat(self) -> Stat:
        return PlainStat(stat.S_IFREG, 0, 0, self._content.size, *3 * (time.time_ns(),))

    async def read(self, offset: int, size: int) -> bytes:
        history, (number, whole) = self._history, self._content
        end = max(min(offset + size, whole), offset)
        if (pieces := await history.run(partial(_pieces_of, number))) is not None:
            return await trio.to_thread.run_sync(history.pieces.read, pieces, offset, end)
        if (holder := await history.run(lambda db: queries.holder_of(db, number))) is None:
            raise failure(errno.ENOENT)
        with contextlib.closing(await self._slot.backend.open(holder.path, os.O_RDONLY)) as file:
            data = await file.read(offset, end - offset)
            if large_stamp_of(await file.stat()) != holder.stamp:
                raise Refusal(errno.ESTALE, holder.path, "It is being changed", "Try again")
        return data

    def close(self) -> None:
        """It holds nothing open."""


def write_out(history: History, slot: Address, folder: int, db: Database) -> dict[str, str]:
    """Copy the saved contents of a local slot to files in `folder`. Returns their names, with their paths."""
    latest, names = {one.large: one for one in queries.stored_under(db, Cipher(slot), 0, ())}, {}
    for version in latest.values():
        if version.large and (pieces := _pieces_of(version.large, db)) is not None:
            names[name := version_name(version)] = version.path
            with closing(open_file(folder, name, os.O_WRONLY | os.O_CREAT, 0o600)) as file:
                for start, end in history.pieces.blocks(pieces):
                    write_all(file, history.pieces.read(pieces, start, end), start)
                os.ftruncate(file, max(version.size, os.fstat(file).st_size))
                os.fsync(file)
    return names


async def scrub(history: History, secret: Secret, *, dry_run: bool) -> list[int]:
    """Blank a secret in the saved contents, and return those that had it. `collect` drops the old pieces."""
    store, found = history.pieces, []

    def windows(pieces: list[Piece]) -> Iterator[tuple[int, bytes, slice]]:
        """Each block with as much of its neighbours as the secret may span, and where it lies in that."""
        for start, end in store.blocks(pieces):
            low = max(start - secret.longest, 0)
            yield start, store.read(pieces, low, end + secret.longest), slice(start - low, end - low)

    def holds(pieces: list[Piece]) -> bool:
        return any(secret.is_in(data) for _, data, _ in windows(pieces))

    def blanked(pieces: list[Piece]) -> list[Piece]:
        return store.add((start, secret.blanked_in(data)[own]) for start, data, own in windows(pieces))

    for number in await history.run(_saved):
        async with history.changing_pieces:
            pieces = await history.run(partial(_pieces_of, number)) or []
            if await trio.to_thread.run_sync(holds, pieces):
                found.append(number)
                if not dry_run:
                    await _record(history, number, await trio.to_thread.run_sync(blanked, pieces))
    return found


async def collect(history: History) -> None:
    """Drop the contents that no version has, and the pieces that no content has."""

    def in_use(db: Database) -> set[str]:
        db.execute(
            "DELETE FROM large_contents WHERE id NOT IN (SELECT large FROM versions WHERE large NOT NULL)"
        )
        return {piece.name for number in _saved(db) for piece in _pieces_of(number, db) or ()}

    async with history.changing_pieces:
        names = await history.run(in_use, slow=True)
        await history.commit()
        await trio.to_thread.run_sync(history.pieces.drop_all_but, names)
