"""All that is dropped with age: scratchpads, conversations, ids, reads, versions and verdicts."""

import contextlib
import functools
from typing import NamedTuple

import trio

from backends.store import Store
from fsmount.conversations.upkeep import expire_pages
from fsmount.history import readers, retention
from fsmount.history.database import History, HistoryError
from fsmount.host import clock
from fsmount.learning.inbox import Inbox
from fsmount.protocol import SweepReport
from fsmount.runs.live import Runs
from fsmount.runs.sweep import Sweeper
from fsmount.sharing.team import Team
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.changes import Sweep


class Retention(NamedTuple):
    store: Store
    sweeper: Sweeper
    slots: SlotRegistry
    runs: Runs
    history: History
    inbox: Inbox
    team: Team

    async def sweep(self, dry_run: bool = False) -> SweepReport:
        report = await self.sweeper.sweep(dry_run=dry_run)
        now, rules_of = clock.now().earliest, self.slots.config.conversation_rules
        report.conversations = await trio.to_thread.run_sync(
            lambda: expire_pages(self.store, lambda m: now - rules_of(m).conversations_keep, dry_run=dry_run)
        )
        if not dry_run:
            longest, old_reads = (
                self.slots.config.longest_history,
                Sweep(functools.cache(self.runs.is_long_over)),
            )
            await self.sweeper.free_ids(longest)
            for slot in self.slots.memories:
                await slot.emit(old_reads)
            with contextlib.suppress(HistoryError):
                await self._prune_history()
            await self.inbox.prune(clock.now().earliest - longest)
        return report

    async def _prune_history(self) -> None:
        # A slot that has left the config keeps its history, as it keeps its folder.
        now, memories = clock.now().earliest, self.slots.config.memories
        cutoffs = {address: now - spec.rules.history_keep for address, spec in memories.items()}
        await self.history.run(functools.partial(readers.prune, cutoffs))
        for replica in self.team.replicas():
            del cutoffs[replica.spec.address]
        await retention.prune(self.history, cutoffs)
        await self.team.prune(now)
