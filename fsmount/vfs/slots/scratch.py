"""A scratchpad: a slot with a quota."""

import stat
import time

from backends.interface import Backend, Held, Stat
from fsmount.vfs.slots.slot import Slot, Specials
from fsmount.vfs.slots.stored import OpenFile, Stored, identity_of
from policy.access import over_quota
from policy.callers import Caller
from policy.names import RECORD_FILE
from policy.quota import BLOCK, blocks_touched, charge
from policy.slots import SlotSpec
from policy.units import show_size


def _charge_of(found: Stat) -> int:
    return charge(found.st_mode, found.st_blocks * 512)


async def measure(backend: Backend) -> dict[int, int]:
    """Each file's charge by its identity, so that hard links count once."""
    return {
        identity_of(found): _charge_of(found) for path, found in await backend.walk("") if path != RECORD_FILE
    }


class ScratchSlot(Slot):
    def __init__(self, spec: SlotSpec, backend: Backend, specials: Specials) -> None:
        super().__init__(spec, backend, specials)
        self._charges: dict[int, int] | None = None
        """None until something needs room: most scratchpads are only ever listed."""
        self._used = 0
        self._next_count = 0.0
        self._deleted_but_open: dict[int, Held] = {}

    async def usage(self) -> int:
        async with self.lock:
            await self._count()
            return self._used

    async def _count(self) -> None:
        """Catch up with changes made in the store, spending at most a twentieth of the time on it."""
        started = time.monotonic()
        if started < self._next_count:
            return
        charges = await measure(self.backend)
        for identity, held in self._deleted_but_open.items():
            charges[identity] = _charge_of(await held.stat())
        self._charges, self._used = charges, sum(charges.values())
        now = time.monotonic()
        self._next_count = now + max(1.0, 20 * (now - started))

    async def _need(self, path: str, room: int) -> None:
        quota = self.spec.rules.scratch_quota
        if self._charges is None or self._used + room > quota:
            await self._count()
            if self._used + room > quota:
                raise over_quota(path, show_size(quota))

    def _account(self, identity: int, amount: int) -> None:
        if self._charges is not None:
            self._used += amount - self._charges.pop(identity, 0)
            if amount:
                self._charges[identity] = amount

    async def before_create(self, caller: Caller, path: str, mode: int) -> None:
        await self._need(path, charge(mode))

    async def created(self, caller: Caller, node: Stored, found: Stat, handle: OpenFile | None) -> None:
        self.changed(node, found)

    async def before_write(self, handle: OpenFile, offset: int | None, size: int) -> None:
        if self._charges is not None and self._used + size + 2 * BLOCK <= self.spec.rules.scratch_quota:
            return
        found = await handle.file.stat()
        holes = await handle.file.unallocated(
            *blocks_touched(found.st_size if offset is None else offset, size)
        )
        if holes and self.source is not None:
            growth = charge(stat.S_IFREG, found.st_blocks * 512 + holes) - _charge_of(found)
            await self._need(handle.node.path, growth)

    def changed(self, node: Stored, found: Stat) -> None:
        if node.path:
            self._account(node.identity, _charge_of(found))

    async def removed(self, caller: Caller, node: Stored, held: Held, found: Stat, *, replaced: bool) -> None:
        if node.is_folder or found.st_nlink == 0:
            if node.handles and not node.is_folder and not node.present:
                self._deleted_but_open[node.identity] = held
            else:
                self._account(node.identity, 0)

    async def closing(self, handle: OpenFile) -> None:
        node = handle.node
        if not node.present and len(node.handles) == 1 and (await handle.file.stat()).st_nlink == 0:
            self._deleted_but_open.pop(node.identity, None)
            self._account(node.identity, 0)
