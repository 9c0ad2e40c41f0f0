"""The tree's remote memories. Their code and its libraries are loaded only once there is one."""

from typing import TYPE_CHECKING

from backends.history.database import History
from backends.patience import Patience
from backends.veils import Veils
from fsmount.vfs.slots.slot import Specials
from policy.errors import UsageError
from policy.slots import SlotSpec

if TYPE_CHECKING:
    from fsmount.vfs.slots.remote import RemoteSlot


class Remotes:
    def __init__(self, history: History, veils: Veils) -> None:
        self.slots: dict[str, RemoteSlot] = {}
        """By address."""
        self._history = history
        self._veils = veils
        self._patience = Patience()
        self._hears_closes = True

    def wants_closes(self) -> bool:
        """Once the kernel has been told no, it never reports a close again. Then every write is committed."""
        self._hears_closes &= bool(self.slots)
        return self._hears_closes

    def slot_for(self, spec: SlotSpec, specials: Specials) -> "RemoteSlot":
        """Call `drop` first for one whose source has changed."""
        from fsmount.vfs.slots.remote import RemoteSlot

        if spec.address not in self.slots:
            self.slots[spec.address] = RemoteSlot(
                spec, specials, self._history, self._veils, self._patience, lambda: self._hears_closes
            )
        self.slots[spec.address].configure(spec)
        return self.slots[spec.address]

    async def drop(self, address: str) -> None:
        """Its history stays sealed until the address gets a local backend."""
        await self.slots.pop(address).leave()

    def unseal(self, address: str) -> None:
        self._veils.pop(address, None)

    def join(self) -> None:
        for slot in self.slots.values():
            slot.replica.join()

    def refresh_soon(self, mission: str) -> None:
        for slot in self.slots.values():
            if mission in slot.spec.missions:
                slot.replica.refresh_soon()

    def named(self, name: str) -> "RemoteSlot":
        for address in (name.rstrip("/"), f"shared/{name}", f"missions/{name}"):
            if address in self.slots:
                return self.slots[address]
        raise UsageError(f"There is no remote memory `{name}`. There are: {', '.join(self.slots) or 'none'}.")
