"""Deleting expired scratchpads, the links of expired runs, and package caches that no run uses."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field

import trio
from msgspec import Struct

from backends.purging import condemn, condemned_in, purge
from backends.store import Store
from fsmount.host import clock
from fsmount.host.processes import scratchpads_in_use
from fsmount.runs.caches import CACHES_FOLDER, Caches
from fsmount.runs.links import RunLinks
from fsmount.runs.scratchpads import Scratchpads
from policy.addresses import SCRATCHPADS
from policy.callers import Run
from policy.runs.expiry import Record, is_in_recent_use
from policy.runs.sandbox import CACHE_KEEP

log = logging.getLogger(__name__)


class SweepReport(Struct):
    dry_run: bool
    deleted: list[str] = []
    spared: dict[str, str] = {}
    """With the kind of use."""
    without_record: list[str] = []
    caches: list[str] = []
    """The missions whose package caches were deleted."""
    conversations: list[str] = []
    errors: list[str] = []


@dataclass
class Sweeper:
    store: Store
    scratchpads: Scratchpads
    mountpoint: str
    live: Callable[[], Collection[Run]]
    is_open: Callable[[Run], bool] = lambda run: False
    """Whether the daemon has a file of the run's scratchpad open."""
    vanished: Callable[[Run], Awaitable[None]] = lambda run: trio.sleep(0)
    also: list[Callable[[SweepReport], Awaitable[None]]] = field(default_factory=list)
    """What else is dropped with age. Features add to it."""
    deleted: int = 0
    """How many entries it has purged, ever. For showing progress."""
    _lock: trio.Lock = field(default_factory=trio.Lock)

    async def sweep(self, *, dry_run: bool = False) -> SweepReport:
        report = SweepReport(dry_run)
        async with self._lock:
            expired = await trio.to_thread.run_sync(self._expired, report)
            places = self.store.home, self.mountpoint
            uses = await trio.to_thread.run_sync(scratchpads_in_use, *places) if expired else {}
            for run, record in expired.items():
                # Nothing yields between this last look and the rename that takes the folder away.
                if use := self._own_use(run) or uses.get(run):
                    report.spared[str(run)] = use
                elif dry_run:
                    report.deleted.append(str(run))
                else:
                    await self._condemn(run, record, report)
            self._condemn_caches(report)
            if not dry_run:
                await self._remove_links(report)
                for folder in await trio.to_thread.run_sync(self._condemned):
                    with _noting_error(report, folder):
                        await self._purge(folder)
        for sweep in self.also:
            await sweep(report)
        return report

    async def delete(self, run: Run) -> bool:
        """Its scratchpad, now, unless another command is still in the run."""
        if run in self.live() or not self.scratchpads.exists(run):
            return False
        folder = condemn(self.store.anchor, run.scratch_address)
        await self.vanished(run)
        async with self._lock:
            with contextlib.suppress(FileNotFoundError):  # A sweep has come first.
                await self._purge(folder)
        return True

    def _own_use(self, run: Run) -> str | None:
        last_live = self.scratchpads.records.get(run).last_live
        if run in self.live() or is_in_recent_use(last_live, clock.now().earliest):
            return "live run"
        return "open file" if self.is_open(run) else None

    def _condemn_caches(self, report: SweepReport) -> None:
        busy = {run.mission for run in self.live()}
        with _noting_error(report, "the package caches"):
            for mission in Caches(self.store).unused_since(clock.now().earliest - CACHE_KEEP):
                if mission not in busy:
                    if not report.dry_run:
                        condemn(self.store.anchor, f"{CACHES_FOLDER}/{mission}")
                    report.caches.append(mission)

    def _expired(self, report: SweepReport) -> dict[Run, Record]:
        now, expired = clock.now().earliest, {}
        for mission in self.scratchpads.missions():
            with _noting_error(report, f"scratchpads/{mission}"):
                for run in (Run(mission, name) for name in self.scratchpads.ids(mission)):
                    if (record := self.scratchpads.record(run)) is None:
                        report.without_record.append(str(run))
                    elif record.has_expired(now):
                        expired[run] = record
        return expired

    async def _condemn(self, run: Run, record: Record, report: SweepReport) -> None:
        with _noting_error(report, run.scratch_address):
            condemn(self.store.anchor, run.scratch_address)
            report.deleted.append(str(run))
            log.info("deleted the expired scratchpad %r", str(run))
            await self.vanished(run)
            # Last, since saving a record needs room on the disk, and deleting must work when there is none.
            self.scratchpads.records.update(run, lifetime=record)
        await trio.lowlevel.checkpoint()

    async def _remove_links(self, report: SweepReport) -> None:
        """A run is live before it makes its links, and nothing yields between the look and the removal."""
        links = RunLinks(self.store)
        for mission in links.missions():
            with _noting_error(report, f"the links of mission {mission}"):
                for run in await trio.to_thread.run_sync(links.runs_of, mission):
                    with _noting_error(report, f"the links of run {run}"):
                        if not self._own_use(run) and self._is_over(run):
                            links.remove(run)
                    await trio.lowlevel.checkpoint()
                if all(run.mission != mission for run in self.live()):
                    links.remove_if_empty(mission)

    def _is_over(self, run: Run) -> bool:
        """Whether the run's links can go. A scratchpad that is still there may hold paths through them."""
        record, now = self.scratchpads.records.get(run).lifetime, clock.now().earliest
        return not self.scratchpads.exists(run) and (record is None or record.has_expired(now))

    def _condemned(self) -> list[str]:
        """Includes what an interrupted sweep left behind."""
        folders = [*(f"{SCRATCHPADS}/{mission}" for mission in self.scratchpads.missions()), CACHES_FOLDER]
        return [path for folder in folders for path in condemned_in(self.store.anchor, folder)]

    async def _purge(self, condemned: str) -> None:
        def count_one() -> None:
            self.deleted += 1

        # A daemon that is told to stop does not wait: the next sweep finishes the job.
        await trio.to_thread.run_sync(purge, self.store.anchor, condemned, count_one, abandon_on_cancel=True)

    async def free_ids(self, history_keep: float) -> None:
        records, now = self.scratchpads.records, clock.now().earliest
        for run in records.started_before(now - history_keep):
            if records.get(run).is_forgotten(history_keep, now) and run not in self.live():
                records.drop(run)


@contextlib.contextmanager
def _noting_error(report: SweepReport, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Could not sweep {what}: {error.strerror}. Mend that; the next sweep tries again."
        report.errors.append(message)
        log.warning("%r", message)
