"""What the owner is shown of a run."""

import trio
from msgspec import Struct

from fsmount.daemon.core import Core
from fsmount.host.processes import bound_folders, scratchpad_at
from fsmount.runs.live import Runs
from policy.callers import Run
from policy.runs.expiry import shown_expiry
from policy.units import show_time


class RunSummary(Struct, kw_only=True):
    id: str
    mission: str
    state: str
    program: str | None = None
    folder: str | None = None
    started: str | None
    ended: str | None = None
    exit_status: int | None = None
    expires: str | None
    origin: str | None = None
    """The person and the machine, for a run of another machine."""
    title: str | None = None
    conversation: str | None = None
    """Its page, as a path in the tree."""


async def summaries(core: Core, runs: list[Run]) -> list[tuple[float, RunSummary]]:
    """Each with the time of its start."""
    live = core[Runs].live
    bound = set(map(scratchpad_at, await trio.to_thread.run_sync(bound_folders, core.store.home)))

    def summary(run: Run) -> tuple[float, RunSummary]:
        record, last = core[Runs].record(run), core[Runs].records.get(run)
        idle = "expired" if core[Runs].has_expired(run) else "idle"
        return record.started if record else 0, RunSummary(
            id=run.id,
            mission=run.mission,
            state="running" if run in live else "bound" if run in bound else idle,
            program=last.program,
            folder=last.folder,
            started=record and show_time(record.started),
            ended=None if last.ended is None else show_time(last.ended),
            exit_status=last.exit_status,
            expires=shown_expiry(record),
        )

    return await trio.to_thread.run_sync(lambda: list(map(summary, runs)))
