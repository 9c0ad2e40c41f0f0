"""The synthetic entries inside a slot: `.slot/` and `_WARNINGS.md`."""

import contextlib
import errno
import stat
from collections.abc import Callable, Sequence
from functools import partial

from backends.anchor import failure
from fsmount.vfs.nodes import Node
from fsmount.vfs.observers.sizes import note_sizes
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from fsmount.vfs.slots.service import lstat
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic import pages
from fsmount.vfs.synthetic.base import QueryFolder, Text
from policy.access.decision import Act, is_reserved, reserved_name
from policy.callers import Caller
from policy.errors import Refusal
from policy.names import CONTROL_FOLDER, MEMORY_FILE, RECORD_FILE, WARNINGS_FILE
from policy.notes.warnings import NoteWarning, warnings_page
from policy.runs.expiry import LARGEST_RECORD, parse_record
from policy.text import printable

_LONGEST_SIZE_LIST = 50


class ControlEntries:
    """One slot's `TopEntries`."""

    def __init__(self, slots: SlotRegistry) -> None:
        self._slots = slots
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
        node = ControlFolder(root, self._slots) if name == CONTROL_FOLDER else WarningsPage(slot, self)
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
    """A slot's `.slot/`. The one at the top of the tree has no `root`, and only what is unlisted."""

    def __init__(self, root: SlotRoot | None, slots: SlotRegistry) -> None:
        super().__init__(root.slot if root else None, slots.cache)
        self._unlisted, self._listed = partial(slots.unlisted_controls, self.slot), list[str]()
        self._entries: dict[str, Callable[[], Node]] = {}
        if root:
            has_history = root.slot.traits.history
            controls = {n: one for n, one in slots.controls.items() if has_history or not one.needs_history}
            self._entries = {name: partial(control.make, root) for name, control in controls.items()}
            self._entries["status"] = partial(Text, partial(_status, root.slot), root.slot)
            self._listed = sorted(["status", *(n for n in controls if has_history and controls[n].is_listed)])

    async def names(self) -> Sequence[str]:
        return self._listed

    async def has(self, name: str) -> bool:
        return name in self._entries or self._unlisted(name) is not None

    def make(self, name: str) -> Node:
        if name in self._entries:
            return self._entries[name]()
        self.asked(name)
        node = self._unlisted(name)
        assert node is not None
        return node


async def _status(slot: Slot, caller: Caller | None) -> bytes:
    spec, limits, notes = slot.spec, "", []
    warnings = await slot.warning_lines() if spec.is_memory else []
    if not spec.is_memory:
        record = None
        with contextlib.suppress(FileNotFoundError, PermissionError):
            record = parse_record((await slot.backend.peek(RECORD_FILE, 0, LARGEST_RECORD))[1])
        limits = pages.scratch_limits(await slot.usage(), spec.rules.scratch_quota, record)
    elif slot.traits.writable:
        limits = f"Size limit for notes: {spec.rules.warn_at} bytes\n"
        sizes = (await note_sizes(slot))[:_LONGEST_SIZE_LIST]
        notes = [f"{printable(path)}: {size} of {spec.rules.warn_at} bytes" for path, size in sizes]
    return pages.status(spec, limits, notes, warnings, slot.refusals.latest).encode()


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
