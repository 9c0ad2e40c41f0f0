"""`.slot/history/<path>/`: a folder for each file, holding its versions."""

import errno
from collections.abc import Sequence
from typing import Any

from backends.anchor import failure
from fsmount.history import queries
from fsmount.history.database import History
from fsmount.history.large_files import LargeReader
from fsmount.vfs.nodes import Handle, Node
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import Folder, Text, check_quoting
from policy.callers import Caller
from policy.edits import LargeContent
from policy.names import join
from policy.units import MIB
from policy.versions import Version, version_in_name, version_name

_CACHED_BYTES = 32 * MIB


class OpenVersions:
    """The contents of the open versions. However many are open, only the last ones read stay in memory."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.readers = 0
        self._cached: dict[tuple[int, int], bytes] = {}

    async def of(self, version: Version) -> bytes:
        key = version.id, self.history.epoch
        content = self._cached.pop(key, None)
        if content is None:
            content = await self.history.read(lambda db: queries.content_of_version(db, version.id))
        if content is None:
            raise failure(errno.ENOENT)
        while self._cached and sum(map(len, self._cached.values())) + len(content) > _CACHED_BYTES:
            del self._cached[next(iter(self._cached))]
        self._cached[key] = content
        return content

    def release(self) -> None:
        self.readers -= 1
        if not self.readers:
            self._cached.clear()


class VersionsFolder(Folder):
    slot: Slot

    def __init__(self, slot: Slot, contents: OpenVersions, subject: str = "") -> None:
        super().__init__(slot)
        self._contents, self._history = contents, contents.history
        self._subject = subject
        self._confirmed: Version | None = None

    async def names(self) -> Sequence[str]:
        address, subject = self.slot.spec.address, self._subject
        await self._history.catch_up(address, trusts_notices=True)
        below, own = await self._history.read(
            lambda db: (queries.names_below(db, address, subject), queries.of_path(db, address, subject))
        )
        return sorted(below) + [version_name(version) for version in own if version.content or version.large]

    async def has(self, name: str) -> bool:
        address, number = self.slot.spec.address, version_in_name(name)
        await self._history.catch_up(address, trusts_notices=True)
        version = await self._history.run(lambda db: queries.by_id(db, number)) if number else None
        if (
            version
            and (version.content or version.large)
            and (version.slot, version.path) == (address, self._subject)
        ):
            self._confirmed = version
            return name == version_name(version)
        found = await self._history.run(
            lambda db: queries.has_content_within(db, address, join(self._subject, name))
        )
        self._confirmed = None
        return found

    def make(self, name: str) -> Node:
        if self._confirmed is not None:
            return _VersionFile(self.slot, self._contents, self._confirmed)
        return VersionsFolder(self.slot, self._contents, join(self._subject, name))


class _VersionFile(Text):
    """A link's version is a file that holds its target."""

    slot: Slot

    def __init__(self, slot: Slot, contents: OpenVersions, version: Version) -> None:
        super().__init__(slot=slot)
        self.contents = contents
        self._version = version
        self.changed_ns = int(version.time * 1e9)

    async def size(self) -> int:
        return self._version.size

    async def open(self, caller: Caller, flags: int) -> Handle:
        await (await super().open(caller, flags)).close()
        await check_quoting(self.slot, caller, self._version.mode)
        await self.read(0, 0)  # So that a redacted version fails at open.
        return _VersionHandle(self, caller)

    def resume(self, caller: Caller, saved: Sequence[Any]) -> Handle:
        return _VersionHandle(self, caller)

    async def read(self, offset: int, size: int) -> bytes:
        if number := self._version.large:
            content = LargeContent(number, self._version.size)
            return await LargeReader(self.contents.history, self.slot, content).read(offset, size)
        return (await self.contents.of(self._version))[offset : offset + size]


class _VersionHandle(Handle):
    node: _VersionFile

    def __init__(self, node: _VersionFile, caller: Caller) -> None:
        super().__init__(node, caller)
        node.contents.readers += 1

    def saved(self) -> tuple[object, ...]:
        return ("version",)

    async def read(self, offset: int, size: int) -> bytes:
        return await self.node.read(offset, size)

    async def close(self) -> None:
        self.node.contents.release()
        await super().close()
