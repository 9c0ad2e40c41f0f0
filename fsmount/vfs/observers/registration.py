"""Which observers a slot has, and in what order they hear of a change."""

from collections.abc import Callable, Iterable

from backends.journal import Journal
from fsmount.vfs.observers.notifier import WarningsNotifier
from fsmount.vfs.observers.quota import Quota
from fsmount.vfs.observers.scanner import Scanner
from fsmount.vfs.observers.sizes import SizeWarnings
from fsmount.vfs.observers.stale_guard import HeldLocks, StaleGuard
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer


class Observers:
    def __init__(self, held_locks: HeldLocks, journal: Journal) -> None:
        self._held_locks, self._journal = held_locks, journal
        self.of_features: list[Callable[[SlotRoot], Iterable[Observer]]] = []

    def of(self, root: SlotRoot) -> list[Observer]:
        """Those that only refuse come first, so that nothing is saved for a change that does not happen."""
        slot, traits = root.slot, root.slot.traits
        observers: list[Observer] = [Quota(slot)] if traits.quota else []
        if traits.history:
            observers.append(StaleGuard(root, self._held_locks, self._journal))
        observers += [observer for observers_of in self.of_features for observer in observers_of(root)]
        if traits.warnings:
            observers += [SizeWarnings(slot), WarningsNotifier(root)]
        if traits.recall and not traits.imported:
            observers.append(Scanner(slot))
        return observers
