"""Deleting expired scratchpads, the links of expired runs, and package caches that no run uses."""

import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterator

import trio

from backends.caches import Caches
from backends.scratchpads import Scratchpads
from backends.store import Store
from fsmount.daemon.runs import surviving_holders
from fsmount.host import clock
from fsmount.host.places import Places
from fsmount.host.processes import scratchpads_in_use
from fsmount.protocol import SweepReport
from policy.callers import Run
from policy.runs.expiry import Record
from policy.runs.ids import can_resume, id_is_free
from policy.runs.sandbox import CACHE_KEEP

log = logging.getLogger(__name__)


async def _nothing(run: Run) -> None:
    pass


class Sweeper:
    def __init__(
        self,
        scratchpads: Scratchpads,
        caches: Caches,
        places: tuple[str, str],
        live: Callable[[], Collection[Run]],
        is_open: Callable[[Run], bool] = lambda run: False,
        vanished: Callable[[Run], Awaitable[None]] = _nothing,
    ) -> None:
        """`places` are the store and the mount point. `is_open`: whether the daemon has a file of it open."""
        self._scratchpads = scratchpads
        self._places = places
        self._caches = caches
        self._live = live
        self._is_open = is_open
        self._vanished = vanished
        self._lock = trio.Lock()

    async def sweep(self, *, dry_run: bool = False) -> SweepReport:
        report = SweepReport(dry_run)
        async with self._lock:
            expired = await trio.to_thread.run_sync(self._expired, report)
            uses = await trio.to_thread.run_sync(scratchpads_in_use, *self._places) if expired else {}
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
                await self._purge(report)
        return report

    def _own_use(self, run: Run) -> str | None:
        return "live run" if run in self._live() else "open file" if self._is_open(run) else None

    def _condemn_caches(self, report: SweepReport) -> None:
        busy = {run.mission for run in self._live()}
        with _noting_error(report, "the package caches"):
            for mission in self._caches.unused_since(clock.now().earliest - CACHE_KEEP):
                if mission not in busy:
                    if not report.dry_run:
                        self._caches.condemn(mission)
                    report.caches.append(mission)

    def _expired(self, report: SweepReport) -> dict[Run, Record]:
        now, expired = clock.now().earliest, {}
        for mission in self._scratchpads.missions():
            runs = []
            with _noting_error(report, f"scratchpads/{mission}"):
                runs = [Run(mission, name) for name in self._scratchpads.ids(mission)]
            for run in runs:
                record = self._scratchpads.record(run)
                if record is None:
                    report.without_record.append(str(run))
                elif record.has_expired(now):
                    expired[run] = record
        return expired

    async def _condemn(self, run: Run, record: Record, report: SweepReport) -> None:
        with _noting_error(report, run.scratch_address):
            self._scratchpads.condemn(run)
            report.deleted.append(str(run))
            log.info("deleted the expired scratchpad %r", str(run))
            await self._vanished(run)
            # Second, since it needs room on the disk, and deleting must work when there is none.
            self._scratchpads.records.update(run, lifetime=record)
        await trio.lowlevel.checkpoint()

    async def _remove_links(self, report: SweepReport) -> None:
        """A run is live before it makes its links, and nothing yields between the look and the removal."""
        links = self._scratchpads.links
        for mission in links.missions():
            with _noting_error(report, f"the links of mission {mission}"):
                for run in await trio.to_thread.run_sync(links.runs_of, mission):
                    with _noting_error(report, f"the links of run {run}"):
                        if run not in self._live() and self._is_over(run):
                            links.remove(run)
                    await trio.lowlevel.checkpoint()
                if all(run.mission != mission for run in self._live()):
                    links.remove_if_empty(mission)

    def _is_over(self, run: Run) -> bool:
        """A scratchpad that was spared may hold paths that lead through the links."""
        scratchpads = self._scratchpads
        return not (
            scratchpads.exists(run) or can_resume(scratchpads.records.get(run).lifetime, clock.now().earliest)
        )

    async def _purge(self, report: SweepReport) -> None:
        for folder in await trio.to_thread.run_sync(self._scratchpads.condemned) + self._caches.condemned():
            with _noting_error(report, folder):
                # A daemon that is told to stop does not wait: the next sweep finishes the job.
                await trio.to_thread.run_sync(self._scratchpads.purge, folder, abandon_on_cancel=True)

    async def free_ids(self, history_keep: float) -> None:
        def is_free(run: Run) -> bool:
            lifetime = records.get(run).lifetime
            return lifetime is not None and id_is_free(lifetime, history_keep, clock.now().earliest)

        records = self._scratchpads.records
        # Each is looked at again, since it may have been started anew meanwhile.
        for run in filter(
            is_free, await trio.to_thread.run_sync(lambda: list(filter(is_free, records.all())))
        ):
            records.drop(run)


def sweep_unmounted(
    places: Places,
    showing: Callable[[Callable[[], int]], contextlib.AbstractContextManager[None]],
    *,
    dry_run: bool,
) -> SweepReport:
    """`showing` is given a way to count the files that have been deleted."""
    store = Store(places.home)
    with store.lock("start", wait=True), store.without_daemon():
        tops, scratchpads = (store.home, os.path.realpath(places.mountpoint_or_default)), Scratchpads(store)
        live = {run for _, run, _ in surviving_holders(scratchpads.records)}
        sweeper = Sweeper(scratchpads, Caches(store), tops, lambda: live)
        with showing(lambda: scratchpads.deleted):
            return trio.run(lambda: sweeper.sweep(dry_run=dry_run))


@contextlib.contextmanager
def _noting_error(report: SweepReport, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        report.errors.append(
            f"Could not sweep {what}: {error.strerror}. Mend that; the next sweep tries again."
        )
        log.warning("%r", report.errors[-1])
