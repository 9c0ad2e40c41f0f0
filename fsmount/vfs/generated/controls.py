"""The generated entries inside a slot: `.slot/` and `_WARNINGS.md`."""

import json
import stat
from collections.abc import Callable, Sequence

from backends.history.database import History
from backends.inbox import Inbox
from fsmount.vfs.generated.base import MappedFolder, Text
from fsmount.vfs.generated.briefs import brief_of, core_of
from fsmount.vfs.generated.propose import ProposeFile
from fsmount.vfs.generated.remember import RememberFile, memory_size
from fsmount.vfs.generated.versions import VersionsFolder
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.memory import MemorySlot
from fsmount.vfs.slots.scratch import ScratchSlot
from fsmount.vfs.slots.slot import Slot
from policy import pages
from policy.access import reserved_name
from policy.callers import Caller
from policy.errors import Refusal
from policy.expiry import Record
from policy.names import BRIEF_FILE, CORE_REPORT_FILE, FACTS_FILE, OUTLINE_FILE
from policy.oversize import warnings_page

_LONGEST_SIZE_LIST = 50


class ControlFolder(MappedFolder):
    slot: Slot

    def __init__(
        self, slot: Slot, history: History, inbox: Inbox, record_of: Callable[[str], Record | None]
    ) -> None:
        """`record_of` finds a scratchpad's record by its address."""
        entries: dict[str, Callable[[], Node]] = {
            "status": lambda: Text(self._status, slot),
            "remember": lambda: RememberFile(slot),
            "propose": lambda: ProposeFile(slot, inbox),
            FACTS_FILE: lambda: Text(self._facts, slot),
        }
        if isinstance(slot, MemorySlot):
            entries |= {
                "history": lambda: VersionsFolder(slot, history),
                BRIEF_FILE: lambda: Text(lambda caller: _brief_json(slot, caller, caller), slot),
                CORE_REPORT_FILE: lambda: Text(lambda caller: _core_json(slot, caller), slot),
                OUTLINE_FILE: lambda: Text(lambda caller: _brief_json(slot, caller, None), slot),
            }
        super().__init__(lambda: entries, slot)
        self._record_of = record_of

    async def names(self) -> Sequence[str]:
        return ("history", "propose", "remember", "status") if self.slot.spec.is_memory else ("status",)

    async def _status(self, caller: Caller | None) -> bytes:
        slot = self.slot
        if isinstance(slot, ScratchSlot):
            used, record = await slot.usage(), self._record_of(slot.spec.address)
            return pages.scratch_status(slot.spec, used, record, slot.refusals.latest).encode()
        assert isinstance(slot, MemorySlot)
        warnings = await slot.notices()
        sizes = (await slot.note_sizes())[:_LONGEST_SIZE_LIST]
        return pages.memory_status(slot.spec, sizes, warnings, slot.refusals.latest).encode()

    async def _facts(self, caller: Caller | None) -> bytes:
        slot = self.slot
        refused = caller and slot.refusals.last_of(caller.thread)
        facts = {
            "memory_bytes": (await memory_size(slot))[0],
            "warnings": await slot.warnings() if isinstance(slot, MemorySlot) else [],
            "refusal": refused and {"time": refused.time, "errno": refused.code, "message": refused.message},
            "address": slot.spec.address,
        }
        return json.dumps(facts).encode()


async def _brief_json(slot: MemorySlot, caller: Caller | None, reader: Caller | None) -> bytes:
    # Nobody needs the size of these, so a lookup gathers nothing.
    return json.dumps((await brief_of(slot, reader, wait=True)).to_json()).encode() if caller else b""


async def _core_json(slot: MemorySlot, caller: Caller | None) -> bytes:
    return json.dumps(await core_of(slot, caller)).encode() if caller else b""


class WarningsPage(Text):
    # Writable only so that `rm` does not ask.
    mode = stat.S_IFREG | 0o644
    slot: MemorySlot

    def __init__(self, slot: Slot) -> None:
        super().__init__(self._page, slot)

    async def _page(self, caller: Caller | None) -> bytes:
        return warnings_page(await self.slot.warnings()).encode()

    def refusal(self) -> Refusal:
        return reserved_name(self.path)
