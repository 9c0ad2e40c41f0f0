"""What sharing through git adds to the daemon."""

from fsmount.daemon.core import Core
from fsmount.projects.finding import Projects
from fsmount.runs.live import Runs
from fsmount.sharing.git.observer import LinkObserver
from fsmount.sharing.git.syncing import GitLinks


def register_git(core: Core) -> None:
    links = core.provide(GitLinks(core))
    core.observers.of_features.append(
        lambda root: [LinkObserver(root.slot, links)] if root.slot.traits.history else []
    )
    core.preparations.append(links.finish_renames)
    core.config.listeners.append(links.look_for_changes)
    core.ticks.append(links.tick)
    core.retries.append(links.retry)
    core.resources.redactors.append(links.redact)
    core[Runs].when_ended.append(lambda run: links.sync_soon(run.mission))
    core[Projects].when_renamed.append(links.renamed)
    core[Projects].when_started.append(links.sync_soon)
