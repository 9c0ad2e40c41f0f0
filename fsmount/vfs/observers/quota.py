"""A scratchpad's quota."""

import stat
import time

from backends.interface import Stat
from fsmount.vfs.slots.changes import Changed, Committed, Create, Created, Modified, Removed, Write
from fsmount.vfs.slots.file_nodes import FileNode, identity_of
from fsmount.vfs.slots.slot import Observer, Slot
from policy.access.decision import over_quota
from policy.access.quota import BLOCK, blocks_touched, charge
from policy.names import RECORD_FILE
from policy.units import show_size


def _charge_of(st: Stat) -> int:
    return charge(st.st_mode, st.st_blocks * 512)


class Quota(Observer):
    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._charges: dict[int, int] | None = None
        """By identity, so that hard links count once. None until needed: most scratchpads are only listed."""
        self._used = 0
        self._next_count = 0.0
        self._deleted_but_open: dict[int, FileNode] = {}
        slot.on(Create, self._create)
        slot.on(Write, self._write)
        slot.on(Created, self._resized)
        slot.on(Modified, self._resized)
        slot.on(Removed, self._removed)
        slot.on(Committed, self._closed)
        slot.on(Changed, self._resized)

    async def usage(self) -> int:
        async with self._slot.lock:
            await self._count()
            return self._used

    async def _count(self) -> None:
        """Catch up with changes made in the store, spending at most a twentieth of the time on it."""
        started = time.monotonic()
        if started < self._next_count:
            return
        entries = self._slot.backend.scan("")
        charges = {identity_of(st): _charge_of(st) async for path, st in entries if path != RECORD_FILE}
        for identity, unlinked in self._deleted_but_open.items():
            charges[identity] = _charge_of(await unlinked.stat())
        self._charges, self._used = charges, sum(charges.values())
        now = time.monotonic()
        self._next_count = now + max(1.0, 20 * (now - started))

    async def _need(self, path: str, room: int) -> None:
        quota = self._slot.spec.rules.scratch_quota
        if self._charges is None or self._used + room > quota:
            await self._count()
            if self._used + room > quota:
                raise over_quota(path, show_size(quota))

    def _account(self, identity: int, amount: int) -> None:
        if self._charges is not None:
            self._used += amount - self._charges.pop(identity, 0)
            if amount:
                self._charges[identity] = amount

    async def _create(self, change: Create) -> None:
        await self._need(change.path, charge(change.mode))

    async def _write(self, change: Write) -> None:
        slot, handle, quota = self._slot, change.handle, self._slot.spec.rules.scratch_quota
        if self._charges is not None and self._used + change.size + 2 * BLOCK <= quota:
            return
        st = await handle.file.stat()
        offset = st.st_size if change.offset is None else change.offset
        holes = await handle.file.unallocated(*blocks_touched(offset, change.size))
        if holes and slot.source is not None:
            growth = charge(stat.S_IFREG, st.st_blocks * 512 + holes) - _charge_of(st)
            await self._need(handle.node.path, growth)

    async def _resized(self, change: Created | Modified | Changed) -> None:
        """The top folder, whose path is empty, is not charged."""
        if isinstance(change, Created) or (change.node if isinstance(change, Modified) else change).path:
            self._account(identity_of(change.st), _charge_of(change.st))

    async def _removed(self, change: Removed) -> None:
        node = change.node
        if node and (node.is_folder or change.st.st_nlink == 1):
            if node.handles and not node.is_folder and not node.present:
                self._deleted_but_open[node.identity] = node
            else:
                self._account(node.identity, 0)

    async def _closed(self, change: Committed) -> None:
        node = change.handle.node
        if not node.present and len(node.handles) == 1 and (await change.handle.file.stat()).st_nlink == 0:
            self._deleted_but_open.pop(node.identity, None)
            self._account(node.identity, 0)
