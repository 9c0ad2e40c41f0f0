"""The state that the next daemon needs to take over the mount, kept in RAM that outlives the process.

Each record has a cell of its own, which is marked live only once it is whole. So a kill at any moment leaves
the old record or the new, and keeping one costs no system call. Values are what `marshal` takes.
"""

import errno
import marshal
import mmap
import os
from collections import defaultdict
from typing import Any

from backends import syscalls
from backends.anchor import failure

FORMAT = 2
"""Raise it when a record changes. A daemon then refuses to take over from an older one."""

# A cell is known by the index of its first word of 8 bytes. These follow that, and then the record.
_LIVE, MARK, OTHER_MARK, _RECORD = 1, 2, 3, 4
UNANSWERED = 0
"""The word that holds the number of a new handle, until the kernel has been sent it."""
_FIRST_CELL, _SMALLEST_CELL, _LARGE_CELL = 16, 16, 8192
_FIRST_BYTES, _MOST_BYTES = 1 << 16, 1 << 32


def new_journal() -> int:
    fd = syscalls.memfd_create("slotfs-journal")
    os.ftruncate(fd, _FIRST_BYTES)
    return fd


class Journal:
    def __init__(self, fd: int) -> None:
        self._bytes = mmap.mmap(fd, 0)
        self.words = memoryview(self._bytes).cast("q")
        """A cell's first word is its length, and its marks are its owner's. `put` may replace this view."""
        self._free: dict[int, list[int]] = defaultdict(list)
        self._recovered: dict[str, dict[Any, tuple[int, Any]]] = defaultdict(dict)
        cell = _FIRST_CELL
        while length := self.words[cell]:
            if self.words[cell + _LIVE]:
                kind, key, value = self._load(cell)
                if self._recovered[kind].setdefault(key, (cell, value))[0] != cell:
                    self.drop(cell)  # It was being replaced, so either will do.
            else:
                self._free[length].append(cell)
            cell += length
        self._end = cell
        self._settings = {key: cell for key, (cell, _) in self._recovered["setting"].items()}

    def _grow(self, word: int) -> None:
        """Make room for `word`. It starts small, since `ulimit -v` and `-f` count unused room too."""
        if word * 8 >= _MOST_BYTES:
            raise failure(errno.ENOMEM)
        self.words.release()
        try:
            self._bytes.resize(8 << word.bit_length())
        finally:
            self.words = memoryview(self._bytes).cast("q")

    def _load(self, cell: int) -> Any:
        return marshal.loads(self._bytes[(cell + _RECORD) * 8 : (cell + self.words[cell]) * 8])

    def take(self, kind: str) -> dict[Any, tuple[int, Any]]:
        """What an earlier daemon left, with the cells, by key. Each kind is given once."""
        return self._recovered.pop(kind, {})

    def put(self, record: tuple[str, Any, Any], old: int = 0, mark: int = 0) -> int:
        """`record` is a kind, a key and a value. It takes the place of the cell `old`. Returns its cell."""
        data = marshal.dumps(record)
        length = max(1 << (len(data) // 8 + _RECORD).bit_length(), _SMALLEST_CELL)
        if free := self._free[length]:
            cell = free.pop()
        else:
            cell = self._end
            if cell + length >= len(self.words):
                self._grow(cell + length)
            self.words[cell], self._end = length, cell + length
        start, words = (cell + _RECORD) * 8, self.words
        self._bytes[start : start + len(data)] = data
        words[cell + MARK] = mark
        words[cell + _LIVE] = 1
        if old:
            self.drop(old)
        return cell

    def drop(self, cell: int) -> None:
        length = self.words[cell]
        self.words[cell + _LIVE] = 0
        self._free[length].append(cell)
        if length >= _LARGE_CELL:
            start, end = ((at * 8 // mmap.PAGESIZE) * mmap.PAGESIZE for at in (cell + _RECORD, cell + length))
            self._bytes.madvise(mmap.MADV_REMOVE, start + mmap.PAGESIZE, max(end - start - mmap.PAGESIZE, 0))

    def set(self, name: str, value: object) -> None:
        """Keep one value under a name, in place of any earlier one."""
        self._settings[name] = self.put(("setting", name, value), self._settings.get(name, 0))

    def get(self, name: str, default: Any = None) -> Any:
        return self._load(cell)[2] if (cell := self._settings.get(name)) else default
