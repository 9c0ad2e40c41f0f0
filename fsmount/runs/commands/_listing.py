"""What `runs` lists: this machine's runs, the team's, and the conversations that were no run."""

from typing import NamedTuple

import trio
from msgspec import structs

from backends.postgres.records import RunFacts
from fsmount.conversations.catalog import Listed, pages_of
from fsmount.conversations.pages import short_id
from fsmount.daemon.core import Core
from fsmount.history.sight import Sight
from fsmount.runs.live import Runs
from fsmount.runs.summaries import RunSummary, summaries
from fsmount.sharing.team import Team, summary_of
from policy.callers import Run
from policy.units import show_time

IMPORTED = "imported"


class Row(NamedTuple):
    """Enough to choose by. Only those that are shown get a summary."""

    run: Run
    started: float = 0
    page: Listed | None = None
    is_imported: bool = False
    elsewhere: RunFacts | None = None

    @property
    def latest(self) -> float:
        return max(self.started, self.page.head.ended) if self.page else self.started


async def rows_of(core: Core, sight: Sight) -> list[Row]:
    """Newest first."""
    runs, shared = core[Runs], await core[Team].runs()
    live = set(runs.live)

    def rows() -> list[Row]:
        recorded = core.store.db.query("SELECT mission, id, started FROM runs")
        found = {Run(mission, name): Row(Run(mission, name), started) for mission, name, started in recorded}
        for run in set(runs.scratchpads.all()) - found.keys():
            if (record := runs.record(run)) or run not in live:
                found[run] = Row(run, record.started if record else 0)
        for run, facts in shared.items():  # One that this machine knows nothing of is a teammate's.
            if run not in found or not found[run].started:
                found[run] = Row(run, facts.started or 0, elsewhere=facts)
        found, imported = {run: row for run, row in found.items() if sight.mission in (None, run.mission)}, []
        missions = [sight.mission] if sight.mission else core.slots.config.missions
        for mission in missions if sight.has_pages else ():
            for page in reversed(pages_of(core.store.home, mission)):
                own = [
                    run
                    for name in page.head.runs
                    if (run := Run(mission, name)) in found and not found[run].page
                ]
                found |= {run: found[run]._replace(page=page) for run in own}
                if not own:
                    imported.append(Row(Run(mission, _id_of(page)), page.head.started, page, True))
        return sorted([*found.values(), *imported], key=lambda row: (-row.started, row.run))

    return await trio.to_thread.run_sync(rows)


def _id_of(page: Listed) -> str:
    """Both ends, since some programs' ids start with the time."""
    conversation = page.head.conversation
    return short_id(conversation) + (f"-{short_id(conversation[-4:])}" if len(conversation) > 12 else "")


async def summaries_of(core: Core, rows: list[Row]) -> list[RunSummary]:
    own = [row.run for row in rows if not (row.is_imported or row.elsewhere)]
    local = dict(zip(own, await summaries(core, own), strict=True))

    def summary(row: Row) -> RunSummary:
        if row.page and row.is_imported:
            head = row.page.head
            found = RunSummary(
                id=row.run.id,
                mission=row.run.mission,
                state=IMPORTED,
                program=head.program,
                folder=head.folder,
                started=show_time(head.started),
                ended=show_time(head.ended),
                expires=None,
            )
        else:
            _, found = summary_of(row.run, row.elsewhere) if row.elsewhere else local[row.run]
        return structs.replace(found, title=row.page.title, conversation=row.page.path) if row.page else found

    return await trio.to_thread.run_sync(lambda: list(map(summary, rows)))
