"""A file of a work tree, which the next `git add` takes. So no known secret is written into it."""

import os

from backends.directory import LocalFile
from backends.interface import Attached, Backend
from policy.callers import Author
from policy.notes.screening import LARGEST_SCANNED
from policy.notes.withholding import refuse_secret

_LEAD_BYTES = 4096
"""A secret may have begun in an earlier write."""


class GuardedFile(LocalFile):
    __slots__ = ("_backend", "_known", "_path")

    def __init__(self, file: LocalFile, backend: Backend, path: str, access: int = os.O_RDONLY) -> None:
        super().__init__(file.descriptor)
        self._backend, self._path = backend, path
        self._known = self._part(0, LARGEST_SCANNED) if access != os.O_RDONLY else b""

    async def reopen(self, access: int) -> "GuardedFile":
        return GuardedFile(await super().reopen(access), self._backend, self._path, access)

    async def write(self, offset: int, data: bytes, author: Author) -> int:
        self._check(offset, data)
        return await super().write(offset, data, author)

    async def append(self, data: bytes, author: Author, attached: Attached) -> int:
        self._check(os.fstat(self._fd).st_size, data)
        return await super().append(data, author, attached)

    def _check(self, offset: int, data: bytes) -> None:
        lead = self._part(max(offset - _LEAD_BYTES, 0), offset)
        refuse_secret(self._path, lead + data, self._backend.spec.rules, self._known + lead)

    def _part(self, start: int, end: int) -> bytes:
        try:
            return os.pread(self._fd, max(min(end, os.fstat(self._fd).st_size) - start, 0), start)
        except OSError:  # Its mode allows only writing.
            return b""
