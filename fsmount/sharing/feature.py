"""What sharing adds to the daemon."""

from functools import partial

from fsmount.daemon.core import Core
from fsmount.history.database import History
from fsmount.host import clock
from fsmount.learning.inbox import Inbox
from fsmount.runs.live import Runs
from fsmount.runs.sweep import Sweeper, SweepReport
from fsmount.sharing.git.registration import register_git
from fsmount.sharing.joining import retry
from fsmount.sharing.team import Team


def register(core: Core) -> None:
    core.resources.variables = core.journal.get(
        "variables", {}
    )  # Those that commands gave an earlier daemon.
    team = core.provide(Team(core.slots, core[History], core[Inbox], core.resources))

    async def prune(report: SweepReport) -> None:
        if not report.dry_run:
            await team.prune(clock.now().earliest)

    core.ticks.append(team.tick)
    core.retries.append(partial(retry, core))
    core[Runs].when_ended.append(team.run_ended)
    core[Sweeper].also.append(prune)
    register_git(core)
