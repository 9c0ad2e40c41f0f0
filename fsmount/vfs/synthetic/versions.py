"""`.slot/history/<path>/`: a folder for each file, holding its versions."""

import errno
from collections.abc import Sequence

from backends.anchor import failure
from backends.history import queries
from backends.history.database import History
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import Folder, Text
from policy.callers import Caller
from policy.history.versions import Version, version_in_name, version_name
from policy.names import join


class VersionsFolder(Folder):
    slot: Slot

    def __init__(self, slot: Slot, history: History, subject: str = "") -> None:
        super().__init__(slot)
        self._history = history
        self._subject = subject
        self._confirmed: Version | None = None

    async def names(self) -> Sequence[str]:
        address, subject = self.slot.spec.address, self._subject
        below, own = await self._history.run(
            lambda db: (queries.names_below(db, address, subject), queries.of_path(db, address, subject)),
            slow=True,
        )
        return sorted(below) + [version_name(version) for version in own if version.content is not None]

    async def has(self, name: str) -> bool:
        address, number = self.slot.spec.address, version_in_name(name)
        version = await self._history.run(lambda db: queries.by_id(db, number)) if number else None
        if version and version.content and (version.slot, version.path) == (address, self._subject):
            self._confirmed = version
            return name == version_name(version)
        found = await self._history.run(
            lambda db: queries.has_content_within(db, address, join(self._subject, name))
        )
        self._confirmed = None
        return found

    def make(self, name: str) -> Node:
        if self._confirmed is not None:
            return _VersionFile(self.slot, self._history, self._confirmed)
        return VersionsFolder(self.slot, self._history, join(self._subject, name))


class _VersionFile(Text):
    """A link's version is a file that holds its target."""

    def __init__(self, slot: Slot, history: History, version: Version) -> None:
        super().__init__(self._content, slot)
        self._history = history
        self._version = version
        self.changed_ns = int(version.time * 1e9)

    async def size(self) -> int:
        return self._version.size

    async def _content(self, caller: Caller | None) -> bytes:
        content = await self._history.run(
            lambda db: queries.content_of_version(db, self._version.id), slow=True
        )
        if content is None:
            raise failure(errno.ENOENT)
        return content
