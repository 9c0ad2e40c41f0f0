"""What sharing adds to the daemon."""

from functools import partial

from fsmount.daemon.core import Core
from fsmount.history.database import History
from fsmount.host import clock
from fsmount.learning.inbox import Inbox
from fsmount.projects.finding import Projects
from fsmount.runs.live import Runs
from fsmount.runs.sweep import Sweeper, SweepReport
from fsmount.sharing.git.observer import LinkObserver
from fsmount.sharing.git.syncing import GitLinks
from fsmount.sharing.joining import retry
from fsmount.sharing.team import Team


def register(core: Core) -> None:
    # Those that commands gave an earlier daemon.
    core.resources.variables = core.journal.get("variables", {})
    links = core.provide(GitLinks(core))
    team = core.provide(Team(core.slots, core[History], core[Inbox], core.resources))

    async def prune(report: SweepReport) -> None:
        if not report.dry_run:
            await team.prune(clock.now().earliest)

    core.observers.of_features.append(
        lambda root: [LinkObserver(root.slot, links)] if root.slot.traits.history else []
    )
    core.preparations.append(links.finish_renames)
    core.config.listeners.append(links.look_for_changes)
    core.ticks += [team.tick, links.tick]
    core.retries += [partial(retry, core), links.retry]
    core.resources.redactors.append(links.redact)
    core[Runs].when_ended += [team.run_ended, lambda run: links.sync_soon(run.mission)]
    core[Projects].when_renamed.append(links.renamed)
    core[Projects].when_started.append(links.sync_soon)
    core[Sweeper].also.append(prune)
