"""Which observers a slot has, and in what order they hear of a change."""

from typing import NamedTuple

from backends.journal import Journal
from fsmount.history.background_recorder import BackgroundRecorder
from fsmount.history.database import History
from fsmount.history.reader_recorder import ReaderRecorder
from fsmount.history.recorder import VersionRecorder
from fsmount.learning.usage import UsageLog
from fsmount.learning.use_recorder import UseRecorder
from fsmount.recall.indexer import Indexes
from fsmount.vfs.observers.notifier import WarningsNotifier
from fsmount.vfs.observers.quota import Quota
from fsmount.vfs.observers.scanner import Scanner
from fsmount.vfs.observers.sizes import SizeWarnings
from fsmount.vfs.observers.stale_guard import HeldLocks, StaleGuard
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer


class Observers(NamedTuple):
    """What the observers of all slots share."""

    history: History
    held_locks: HeldLocks
    indexes: Indexes
    usage: UsageLog
    journal: Journal

    def of(self, root: SlotRoot) -> list[Observer]:
        """Those that only refuse come first, so that nothing is saved for a change that does not happen."""
        slot, traits = root.slot, root.slot.traits
        observers: list[Observer] = [Quota(slot)] if traits.quota else []
        if traits.history:
            guard, recorder = (
                StaleGuard(root, self.held_locks, self.journal),
                VersionRecorder(root, self.history),
            )
            observers += [guard, recorder, UseRecorder(slot, self.usage), ReaderRecorder(slot, self.history)]
            if slot.backend.replica is None:
                observers.append(BackgroundRecorder(slot, recorder, self.history))
        if traits.warnings:
            observers += [SizeWarnings(slot), WarningsNotifier(root)]
        if traits.recall:
            observers += [*([] if traits.imported else [Scanner(slot)]), self.indexes.add(slot)]
        return observers
