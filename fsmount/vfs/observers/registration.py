"""Which observers a slot has, and in what order they hear of a change."""

from pathlib import Path

from backends.history.database import History
from backends.journal import Journal
from backends.usage import UsageLog
from fsmount.vfs.observers.background_recorder import BackgroundRecorder
from fsmount.vfs.observers.indexer import Indexer
from fsmount.vfs.observers.notifier import WarningsNotifier
from fsmount.vfs.observers.quota import Quota
from fsmount.vfs.observers.recorder import VersionRecorder
from fsmount.vfs.observers.scanner import Scanner
from fsmount.vfs.observers.sizes import SizeWarnings
from fsmount.vfs.observers.staging import StagingJanitor
from fsmount.vfs.observers.stale_guard import HeldLocks, StaleGuard
from fsmount.vfs.observers.usage import UseRecorder
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer


def observers_for(
    root: SlotRoot, history: History, held_locks: HeldLocks, indexes: Path, usage: UsageLog, journal: Journal
) -> list[Observer]:
    """Those that only refuse come first, so that nothing is saved for a change that does not happen."""
    if not root.slot.spec.is_memory:
        return [Quota(root)]
    if root.slot.spec.is_packet:
        return [Scanner(root), Indexer(root, indexes)]
    return [
        StaleGuard(root, held_locks, journal),
        VersionRecorder(root, history),
        BackgroundRecorder(root, history),
        SizeWarnings(root),
        Scanner(root),
        WarningsNotifier(root),
        UseRecorder(root, usage),
        StagingJanitor(root),
        Indexer(root, indexes),
    ]
