"""What a daemon must not forget while the tree is mounted. It is in RAM that outlives the process.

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

FORMAT = 1
"""Raise it when a record changes. A daemon then refuses to take over from an older one."""

# A cell is known by the index of its first word of 8 bytes. These follow that, and then the record.
_LIVE, MARK, OTHER_MARK, _RECORD = 1, 2, 3, 4
UNANSWERED = 0
"""The word before the first cell: a handle that the kernel may not have been told of."""
_FIRST_CELL, _SMALLEST_CELL, _LARGE_CELL = 16, 16, 8192
_BYTES = 1 << 32  # Only what is used takes room.


def new_journal() -> int:
    fd = syscalls.memfd_create("slotfs-journal")
    os.ftruncate(fd, _BYTES)
    return fd


class Journal:
    def __init__(self, fd: int) -> None:
        self._bytes = mmap.mmap(fd, _BYTES)
        self.words = words = memoryview(self._bytes).cast("q")
        """A cell's first word is its length in words. Its two marks are for whoever owns it."""
        self._free: dict[int, list[int]] = defaultdict(list)
        self._recovered: dict[str, dict[Any, tuple[int, Any]]] = defaultdict(dict)
        cell = _FIRST_CELL
        while length := words[cell]:
            if words[cell + _LIVE]:
                kind, key, value = marshal.loads(self._bytes[(cell + _RECORD) * 8 : (cell + length) * 8])
                if self._recovered[kind].setdefault(key, (cell, value))[0] != cell:
                    self.drop(cell)  # It was being replaced, so either will do.
            else:
                self._free[length].append(cell)
            cell += length
        self._end = cell
        self._settings = {key: cell for key, (cell, _) in self._recovered["setting"].items()}

    def take(self, kind: str) -> dict[Any, tuple[int, Any]]:
        """What an earlier daemon left, with the cells, by key. Each kind is given once."""
        return self._recovered.pop(kind, {})

    def put(self, record: tuple[str, Any, Any], old: int = 0, mark: int = 0) -> int:
        """`record` is a kind, a key and a value. It takes the place of the cell `old`. Returns its cell."""
        data, words = marshal.dumps(record), self.words
        length = max(1 << (len(data) // 8 + _RECORD).bit_length(), _SMALLEST_CELL)
        if free := self._free[length]:
            cell = free.pop()
        else:
            cell = self._end
            if (cell + length + 1) * 8 > _BYTES:
                raise failure(errno.ENOMEM)
            words[cell], self._end = length, cell + length
        start = (cell + _RECORD) * 8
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
        """For a value of which there is one."""
        self._settings[name] = self.put(("setting", name, value), self._settings.get(name, 0))

    def get(self, name: str, default: Any = None) -> Any:
        if not (cell := self._settings.get(name)):
            return default
        return marshal.loads(self._bytes[(cell + _RECORD) * 8 : (cell + self.words[cell]) * 8])[2]
