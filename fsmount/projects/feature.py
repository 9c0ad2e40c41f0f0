"""What projects add to the daemon."""

import trio

from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.projects.initialising import Initialiser
from fsmount.projects.repositories import Repositories
from fsmount.projects.repository import present_place
from fsmount.projects.requests import EnsureProject, FindProject, InitReport


def register(core: Core) -> None:
    repositories = core.provide(Repositories(core.store))

    async def follow() -> None:
        repositories.tick(core.slots.config)

    core.provide(Initialiser(core))
    core.ticks.append(follow)


@handles
async def _find(call: Call, request: FindProject) -> str | None:
    folder = await trio.to_thread.run_sync(present_place, call.core.store, request.folder)
    return await call.core.project_at(folder)


@handles
async def _ensure(call: Call, request: EnsureProject) -> InitReport | None:
    return await call.core[Initialiser].init_if_needed(request.folder, request.variables)
