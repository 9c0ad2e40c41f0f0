"""What history adds to the daemon."""

import contextlib
from collections.abc import Iterator
from functools import partial

import trio

from fsmount.daemon.core import Core
from fsmount.history import readers, retention, scrubbing
from fsmount.history.activity import changes_in
from fsmount.history.activity_page import ActivityPage
from fsmount.history.background_recorder import BackgroundRecorder
from fsmount.history.database import History, HistoryError
from fsmount.history.deleted_pages import PageDater
from fsmount.history.reader_recorder import ReaderRecorder
from fsmount.history.recorder import VersionRecorder
from fsmount.history.version_files import OpenVersions, VersionsFolder
from fsmount.host import clock
from fsmount.runs.live import Runs
from fsmount.runs.sweep import Sweeper, SweepReport
from fsmount.vfs.registry import Control
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer
from fsmount.vfs.synthetic.base import MappedFolder, Symlink
from policy.addresses import SlotPath
from policy.callers import Author, Run
from policy.names import CONTROL_FOLDER
from policy.notes.scope import counts_as_note
from policy.text import count

_MOST_SHOWN, _LONGEST_SHOWN = 5, 200
_LAST_WORDS_SECONDS = 1.0


def register(core: Core) -> None:
    history = core.provide(History(core.store.state / "history.db", core.resources.ciphers, core.backlog))
    versions = OpenVersions(history)
    scrubbing.register(history, core.resources.redactors)
    core.observers.of_features.append(partial(observers_of, history))
    core.slots.controls["history"] = Control(
        lambda root: VersionsFolder(root.slot, versions), needs_history=True
    )
    core.tree.top["activity"] = partial(core.tree.pages, partial(ActivityPage, core))
    core.tree.top["history"] = lambda: MappedFolder(
        lambda: core.tree.memory_folders(lambda address: Symlink(f"../../{address}/{CONTROL_FOLDER}/history"))
    )
    core[Runs].closing_words.append(partial(_remembered_by, core))
    core[Sweeper].also.append(partial(_prune, core))
    core.flushes.append(history.commit)
    core.closing.callback(history.close)


def observers_of(history: History, root: SlotRoot) -> Iterator[Observer]:
    if (slot := root.slot).traits.history:
        yield (recorder := VersionRecorder(root, history))
        yield ReaderRecorder(slot, history)
        if not slot.backend.replica:
            yield BackgroundRecorder(slot, recorder, history)
    elif slot.traits.imported:  # A page grows outside the mount, which makes no version.
        yield from (VersionRecorder(root, history), PageDater(slot))


async def _prune(core: Core, report: SweepReport) -> None:
    """A slot that has left the config keeps its history, as it keeps its folder."""
    now, slots = clock.now().earliest, core.slots.memories
    specs = [*(slot.spec for slot in slots), *core.slots.config.conversations.values()]
    cutoffs = {spec.address: now - spec.rules.history_keep for spec in specs}
    if not report.dry_run:
        with contextlib.suppress(HistoryError):
            await core[History].run(partial(readers.prune, cutoffs))
            await retention.prune(core[History], cutoffs)


async def _remembered_by(core: Core, run: Run) -> list[str]:
    memories = [spec for spec in core.slots.config.memories.values() if run.mission in spec.missions]
    within, author = [SlotPath(spec.address) for spec in memories], Author("agent", *run)
    # A run's end does not wait for a new machine to fetch a team's whole history.
    with trio.move_on_after(_LAST_WORDS_SECONDS):
        await core[History].catch_up(trusts_notices=True)
    changes = await core[History].read(lambda db: [c for _, c in changes_in(db, within, 0, memories, author)])
    lines = (line for change in changes if counts_as_note(change.path) for line in change.gained)
    gained = [f"Remembered: {line.removeprefix('- ')[:_LONGEST_SHOWN]}" for line in lines]
    totals = f"gained {count(len(gained), 'line')} and lost {sum(len(c.lost) for c in changes)}"
    return [*gained[-_MOST_SHOWN:], f"Memory {totals}: slotfs diff --run {run.id}"] if changes else []
