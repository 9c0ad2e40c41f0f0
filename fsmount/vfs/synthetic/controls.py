"""The synthetic entries inside a slot: `.slot/` and `_WARNINGS.md`."""

import errno
import stat
from collections.abc import Callable, Sequence
from functools import partial

from backends.anchor import failure
from fsmount.history.version_files import VersionsFolder
from fsmount.learning.propose import ProposeFile
from fsmount.notes.remember import RememberFile
from fsmount.protocol import request_in_name
from fsmount.recall.search import RecallFolder
from fsmount.vfs.nodes import Node
from fsmount.vfs.observers.sizes import note_sizes
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from fsmount.vfs.slots.service import lstat
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic import pages
from fsmount.vfs.synthetic.base import QueryFolder, Text
from fsmount.vfs.synthetic.rpc import RpcFile, SlotServices
from policy.access.decision import Act, is_reserved, reserved_name
from policy.callers import Caller, Run
from policy.errors import Refusal
from policy.names import CONTROL_FOLDER, MEMORY_FILE, RPC_FILE, WARNINGS_FILE
from policy.notes.warnings import NoteWarning, warnings_page

_LONGEST_SIZE_LIST = 50


class ControlEntries:
    """One slot's `TopEntries`."""

    def __init__(self, services: SlotServices) -> None:
        self._services = services
        self.dismissed: list[NoteWarning] = []

    async def find(self, root: SlotRoot, name: str) -> Node | None:
        slot = root.slot
        if name == MEMORY_FILE and name not in root.children and slot.spec.is_memory:
            async with slot.between_changes():  # `.slot/remember` may be about to make it.
                return None
        if not is_reserved(slot.spec, name):
            return None
        known = root.children.get(name)
        if name == WARNINGS_FILE and (await lstat(slot, name) or not await self._has_page(slot)):
            if isinstance(known, WarningsPage):
                known.drop_name(root, name)
            return None
        if name not in (CONTROL_FOLDER, WARNINGS_FILE):
            raise failure(errno.ENOENT)
        if known is not None and not isinstance(known, FileNode):
            return known
        if known is not None:
            known.drop_name(root, name)
        node = ControlFolder(root, self._services) if name == CONTROL_FOLDER else WarningsPage(slot, self)
        node.add_name(root, name)
        return node

    async def listed(self, root: SlotRoot, stored: Sequence[str]) -> Sequence[str]:
        spec = root.slot.spec
        names = [name for name in stored if name == WARNINGS_FILE or not is_reserved(spec, name)]
        if (
            is_reserved(spec, WARNINGS_FILE)
            and WARNINGS_FILE not in names
            and await self._has_page(root.slot)
        ):
            names.append(WARNINGS_FILE)
        return names

    async def _has_page(self, slot: Slot) -> bool:
        return await slot.warnings() not in ([], self.dismissed)


class ControlFolder(QueryFolder):
    slot: Slot

    def __init__(self, root: SlotRoot, services: SlotServices) -> None:
        super().__init__(slot := root.slot, root.cache)
        self._services, self._rpc = services, partial(RpcFile, services, root)
        self._entries: dict[str, Callable[[], Node]] = {
            "status": lambda: Text(self._status, slot),
            "remember": lambda: RememberFile(root),
            "propose": lambda: ProposeFile(slot, services.inbox),
            RPC_FILE: lambda: self._rpc(None),
            "recall": lambda: RecallFolder(slot, services.slots),
        }
        if slot.traits.history:
            self._entries["history"] = lambda: VersionsFolder(slot, services.versions)

    async def names(self) -> Sequence[str]:
        return ("history", "propose", "remember", "status") if "history" in self._entries else ("status",)

    async def has(self, name: str) -> bool:
        return name in self._entries or request_in_name(name) is not None

    def make(self, name: str) -> Node:
        if name in self._entries:
            return self._entries[name]()
        self.asked(name)
        return self._rpc(request_in_name(name))

    async def _status(self, caller: Caller | None) -> bytes:
        slot, spec = self.slot, self.slot.spec
        if not spec.is_memory:
            used, record = (
                await slot.usage(),
                self._services.scratchpads.record(Run(*spec.address.names)),
            )
            return pages.scratch_status(spec, used, record, slot.refusals.latest).encode()
        warnings = await slot.warning_lines()
        if not slot.traits.writable:
            return pages.packet_status(spec, warnings, slot.refusals.latest).encode()
        sizes = (await note_sizes(slot))[:_LONGEST_SIZE_LIST]
        return pages.memory_status(spec, sizes, warnings, slot.refusals.latest).encode()


class WarningsPage(Text):
    # Writable only so that `rm` does not ask.
    mode = stat.S_IFREG | 0o644
    slot: Slot

    def __init__(self, slot: Slot, entries: ControlEntries) -> None:
        super().__init__(self._page, slot)
        self._entries = entries

    async def _page(self, caller: Caller | None) -> bytes:
        return warnings_page(await self.slot.warnings()).encode()

    async def dismiss(self, caller: Caller) -> None:
        """Hide the page until a warning changes."""
        self.slot.check(caller, Act.REMOVE, self.path)
        self._entries.dismissed = await self.slot.warnings()
        self.dispose()

    def refusal(self) -> Refusal:
        return reserved_name(self.path)
