"""What the programs' own notes add to the daemon."""

from collections.abc import Collection
from functools import partial

from fsmount.automemory import launching  # noqa: F401  (its handler)
from fsmount.automemory.hooks import environment_of
from fsmount.automemory.links import Links
from fsmount.automemory.requests import SyncAutoMemory
from fsmount.automemory.writers import Writers
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.projects.finding import Projects
from fsmount.projects.requests import InitReport
from fsmount.runs.live import Runs
from fsmount.vfs.slots.slot import Observer
from policy.kinds import SlotKind


class _MemoryObserver(Observer):
    def __init__(self, links: Links, mission: str) -> None:
        self._links, self._mission = links, mission

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        self._links.memory_changed(self._mission, paths)


def register(core: Core) -> None:
    links = core.provide(Links(core, core.provide(Writers(core[Runs]))))
    links.load()
    core.observers.of_features.append(
        lambda root: (
            [_MemoryObserver(links, root.slot.spec.address.names[0])]
            if root.slot.spec.kind is SlotKind.MISSION
            else []
        )
    )
    core[Projects].furnish = partial(_furnish, links)
    core.background_jobs.append(links.start)
    core.flushes.insert(0, links.finish)  # Before history's.
    core.resources.redactors.append(links.finish)


async def _furnish(links: Links, call: Call, project: InitReport) -> InitReport:
    """A new project gets the notes that the programs have kept for its folder."""
    found = await links.find(project.mission, project.folder, environment_of(call.caller.thread))
    await links.sync_all(project.mission)
    if link := found.get("claude"):
        return project._replace(imported=link.imported, not_imported=link.left, imported_from=link.path)
    return project


@handles
async def _sync(call: Call, request: SyncAutoMemory) -> None:
    await call.core[Links].sync_all()
