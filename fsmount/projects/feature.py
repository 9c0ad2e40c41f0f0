"""What projects add to the daemon."""

from functools import partial

import trio

from backends.background import Timer
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.projects.finding import Projects
from fsmount.projects.removed_work_trees import RemovedWorkTrees
from fsmount.projects.repositories import Repositories
from fsmount.projects.requests import FindFormerProject, FindProject
from policy.names import NO_MISSION

_FOLLOW_SECONDS = 3.0


def register(core: Core) -> None:
    projects, repositories = core.provide(Projects(core)), core.provide(Repositories())
    work_trees, noted = core.provide(RemovedWorkTrees(core.store, projects.occupants)), set[str]()

    async def mission_at(call: Call, folder: str, keeps: bool) -> str:
        """A work tree may be gone before `follow` sees it."""
        if folder not in noted and not core.is_in_mount(folder):
            noted.add(folder)
            await trio.to_thread.run_sync(work_trees.note, folder, abandon_on_cancel=True)
        return await projects.mission_at(call, folder, keeps)

    core.mission_at = mission_at

    async def follow() -> None:
        """Only the projects in use, and those that are new to the store. Idle ones cost nothing."""
        declared = core.config.current.projects
        recorded = projects.occupants.folders()
        for folder in [one for one in declared if one in projects.in_use or one not in recorded]:
            await projects.holds_its_project(folder)
        repositories.look_at(in_use := projects.in_use & declared.keys())
        noted.clear()
        for folder in in_use:
            await trio.to_thread.run_sync(work_trees.note, folder, abandon_on_cancel=True)

    core.background_jobs.append(Timer(lambda: _FOLLOW_SECONDS, follow).run)


@handles
async def _find(call: Call, request: FindProject) -> tuple[str | None, list[str]]:
    projects = call.core[Projects]
    folder = await trio.to_thread.run_sync(
        call.core[RemovedWorkTrees].in_main_tree, request.folder, request.time
    )
    former = partial(trio.to_thread.run_sync, projects.occupants.former, folder, request.time)
    mission = await former() or await call.core.mission_at(call, folder, request.keeps)
    mission = await former() or mission  # Only now may it have turned out that another project was there.
    return None if mission == NO_MISSION else mission, call.notices


@handles
async def _find_former(call: Call, request: FindFormerProject) -> str | None:
    mission = await trio.to_thread.run_sync(call.core[RemovedWorkTrees].guess, request)
    return mission if mission in call.core.config.current.missions else None
