"""What runs add to the daemon."""

from functools import cache, partial

from backends.background import Timer
from fsmount.daemon.core import Core
from fsmount.runs import starting  # noqa: F401  (its handlers)
from fsmount.runs.folders import scratchpads_folder
from fsmount.runs.live import Runs
from fsmount.runs.scratchpads import Scratchpads
from fsmount.runs.sweep import Sweeper, SweepReport
from fsmount.vfs.slots.changes import Sweep
from policy.addresses import SCRATCHPADS


def register(core: Core) -> None:
    scratchpads, mountpoint = Scratchpads(core.store), core.mountpoint or core.store.home
    runs = core.provide(Runs(scratchpads, core.config, core.identifier))
    sweeper = core.provide(
        Sweeper(core.store, scratchpads, mountpoint, lambda: runs.live, core.session.has_open, core.tree.drop)
    )

    async def forget_old_runs(report: SweepReport) -> None:
        if not report.dry_run:
            await sweeper.free_ids(core.slots.config.longest_history)
            old_reads = Sweep(cache(runs.is_long_over))
            for slot in core.slots.memories:
                await slot.emit(old_reads)

    sweeps = Timer(lambda: core.config.current.defaults.sweep_every, sweeper.sweep)
    sweeper.also.append(forget_old_runs)
    runs.when_ended.append(lambda run: core.slots.refresh_soon(run.mission))
    core.identifier.is_read_only = lambda run: runs.records.get(run).is_read_only
    core.resources.describe_run = runs.records.outline
    core.tree.top[SCRATCHPADS] = partial(scratchpads_folder, core.tree, runs)
    core.preparations.append(runs.adopt_survivors)
    core.background_jobs.append(sweeps.run)
    core.config.listeners.append(sweeps.reconsider)
