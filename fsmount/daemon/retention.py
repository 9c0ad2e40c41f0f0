"""All that is dropped with age, in one pass: scratchpads, ids, reads, versions and decided proposals."""

import contextlib

from backends.history import queries, retention
from backends.history.database import History, HistoryError
from backends.inbox import Inbox
from fsmount.daemon.runs import Runs
from fsmount.daemon.sweep import Sweeper
from fsmount.host import clock
from fsmount.protocol import SweepReport
from fsmount.vfs.observers.staging import StagingJanitor
from fsmount.vfs.observers.stale_guard import StaleGuard
from fsmount.vfs.registry import SlotRegistry
from policy.units import DAY


class Retention:
    def __init__(
        self, sweeper: Sweeper, slots: SlotRegistry, runs: Runs, history: History, inbox: Inbox
    ) -> None:
        self._sweeper = sweeper
        self._slots = slots
        self._runs = runs
        self._history = history
        self._inbox = inbox
        for slot in slots.memories:  # An earlier daemon may have seen them end.
            runs.note_ended(slot.observer(StaleGuard).readers.runs())

    async def sweep(self, dry_run: bool = False) -> SweepReport:
        report = await self._sweeper.sweep(dry_run=dry_run)
        if not dry_run:
            longest = self._slots.config.longest_history
            await self._sweeper.free_ids(longest)
            self._drop_old_reads()
            with contextlib.suppress(HistoryError):
                await self._adopt_staged()
                await self._prune_history()
            await self._inbox.prune(clock.now().earliest - longest)
        return report

    async def clear_staging(self) -> None:
        for slot in self._slots.memories:
            await slot.observer(StagingJanitor).clear()

    async def _adopt_staged(self) -> None:
        """Only history knows of what was being staged when an earlier daemon stopped."""
        for place in await self._history.read(queries.staged):
            if place.slot in self._slots.config.memories:
                self._slots.root_of(place.slot).slot.observer(StagingJanitor).adopt(place.path)
        await self.clear_staging()

    def _drop_old_reads(self) -> None:
        """A run that is resumed within a day is still held to what it read."""
        over = self._runs.take_ended(DAY)
        for slot in self._slots.memories if over else ():
            slot.observer(StaleGuard).keep_only(lambda run: run not in over)

    async def _prune_history(self) -> None:
        # A slot that has left the config keeps its history, as it keeps its folder.
        now, memories = clock.now().earliest, self._slots.config.memories
        cutoffs = {address: now - spec.rules.history_keep for address, spec in memories.items()}
        await retention.prune(self._history, cutoffs)
