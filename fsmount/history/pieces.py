"""The folder beside the database that holds large contents, as plain files. Everything here blocks.

A deleted file is moved there whole, which takes neither time nor room. One that lives on is copied in blocks
that are named by their digests, so a second copy adds only the blocks that differ. A hole is no piece.
"""

import contextlib
import errno
import hashlib
import os
import shutil
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from backends.anchor import closing, failure, next_data, path_of
from backends.interface import Stat
from backends.store import replacing
from policy.units import MIB

BLOCK = 4 * MIB


class Piece(NamedTuple):
    start: int
    size: int
    name: str
    """In the folder; or an absolute path, for reading a file that is not there."""


class Pieces:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, pieces: Sequence[Piece], start: int, end: int) -> bytes:
        data = bytearray(max(end - start, 0))
        first, last = (bisect_right(pieces, at, key=lambda piece: piece.start) for at in (start, end))
        for piece in pieces[max(first - 1, 0) : last]:
            low, high = max(start, piece.start), min(end, piece.start + piece.size)
            if low < high:
                with open(self._folder / piece.name, "rb") as file:
                    file.seek(low - piece.start)
                    if file.readinto(memoryview(data)[low - start : high - start]) < high - low:
                        raise failure(errno.EIO)
        return bytes(data)

    def blocks(self, pieces: Iterable[Piece]) -> Iterator[tuple[int, int]]:
        """The start and the end of each that is not all hole."""
        for piece in pieces:
            with closing(os.open(self._folder / piece.name, os.O_RDONLY)) as file:
                at = 0
                while (data := next_data(file, at)) is not None and data < piece.size:
                    start = data - data % BLOCK
                    at = min(start + BLOCK, piece.size)
                    yield piece.start + start, piece.start + at

    def move_in(self, file: int, st: Stat) -> list[Piece] | None:
        """Give a file that is about to be deleted a name here. None if it has to be copied."""
        if not self.holds(st):
            if st.st_nlink > 1:  # It could still be changed by its other name.
                return None
            self._folder.mkdir(0o700, exist_ok=True)
            try:
                with closing(os.open(self._folder, os.O_RDONLY)) as folder:
                    os.link(path_of(file), _name_of(st), dst_dir_fd=folder, follow_symlinks=True)
                    os.fsync(folder)
            except OSError:  # It is on another filesystem, or on one without hard links.
                return None
        return [Piece(0, st.st_size, _name_of(st))]

    def holds(self, st: Stat) -> bool:
        """Whether this very file is a piece: it was moved here while open, or was then not deleted."""
        with contextlib.suppress(FileNotFoundError):
            own = (self._folder / _name_of(st)).stat()
            return (own.st_dev, own.st_ino) == (st.st_dev, st.st_ino)
        return False

    def detach(self, st: Stat) -> None:
        """Put a copy in the place of a file that it `holds`, which may then be changed."""
        piece = self._folder / _name_of(st)
        with open(piece, "rb") as old, replacing(piece, durable=True) as new:
            shutil.copyfileobj(old, new)

    def copy_in(self, file: int, size: int) -> list[Piece]:
        whole = [Piece(0, size, path_of(file))]
        return self.add((start, self.read(whole, start, end)) for start, end in self.blocks(whole))

    def add(self, blocks: Iterable[tuple[int, bytes]]) -> list[Piece]:
        """Store all of them, by their starts, or none. Waits for the disk."""
        self._folder.mkdir(0o700, exist_ok=True)
        pieces = []
        with contextlib.ExitStack() as on_failure:
            for start, data in blocks:
                file = self._folder / hashlib.sha256(data).hexdigest()
                if not file.exists():
                    with replacing(file, durable=True) as new:
                        new.write(data)
                    on_failure.callback(file.unlink)
                pieces.append(Piece(start, len(data), file.name))
            on_failure.pop_all()
        return pieces

    def drop_all_but(self, names: Collection[str]) -> None:
        for file in list(self._folder.glob("*")):
            if file.name not in names:
                file.unlink()


def _name_of(st: Stat) -> str:
    return f"inode-{st.st_ino}"
