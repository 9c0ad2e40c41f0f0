"""What projects add to the daemon."""

from functools import partial

import trio

from backends.background import Timer
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.projects.finding import Projects
from fsmount.projects.repositories import Repositories
from fsmount.projects.requests import FindProject
from policy.names import NO_MISSION

_FOLLOW_SECONDS = 3.0


def register(core: Core) -> None:
    projects, repositories = core.provide(Projects(core)), core.provide(Repositories())
    core.mission_at = projects.mission_at

    async def follow() -> None:
        """Only the projects in use, and those that are new to the store. Idle ones cost nothing."""
        declared = core.config.current.projects
        recorded = projects.occupants.folders()
        for folder in [one for one in declared if one in projects.in_use or one not in recorded]:
            await projects.holds_its_project(folder)
        repositories.look_at(projects.in_use & declared.keys())

    core.background_jobs.append(Timer(lambda: _FOLLOW_SECONDS, follow).run)


@handles
async def _find(call: Call, request: FindProject) -> tuple[str | None, list[str]]:
    projects = call.core[Projects]
    former = partial(trio.to_thread.run_sync, projects.occupants.former, request.folder, request.time)
    mission = await former() or await projects.mission_at(call, request.folder, request.keeps)
    mission = await former() or mission  # Only now may it have turned out that another project was there.
    return None if mission == NO_MISSION else mission, call.notices
