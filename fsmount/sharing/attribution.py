"""Telling a remote memory who is about to change it, since it commits the author with the change."""

from typing import TYPE_CHECKING

from fsmount.vfs.slots import changes
from fsmount.vfs.slots.slot import Observer, Slot

if TYPE_CHECKING:
    from backends.postgres.replica import Replica


class Attributor(Observer):
    def __init__(self, slot: Slot, replica: "Replica") -> None:
        self._replica = replica
        slot.on(changes.Create, self._by_name)
        slot.on(changes.Remove, self._by_name)
        slot.on(changes.Move, self._by_name)
        slot.on(changes.SetMode, self._by_name)
        slot.on(changes.Write, self._by_handle)
        slot.on(changes.Truncate, self._by_handle)

    async def _by_name(
        self, change: changes.Create | changes.Remove | changes.Move | changes.SetMode
    ) -> None:
        self._replica.author = change.caller.author

    async def _by_handle(self, change: changes.Write | changes.Truncate) -> None:
        self._replica.author = change.handle.caller.author
