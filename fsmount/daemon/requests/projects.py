"""Requests about projects: which mission a folder has, and giving it one."""

import os

from backends.store import Store, folder_of
from fsmount import protocol
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.runs import Runs
from fsmount.routing import Router
from policy.addresses import MISSIONS, SHARED, Address
from policy.config.projects import declaration, mission_name, refuse_unfit_project
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION


class ProjectRequests:
    def __init__(self, router: Router[int], store: Store, config: ConfigWatch, runs: Runs) -> None:
        self._store, self._config, self._runs = store, config, runs
        router.add(protocol.ChooseMission, self._choose_mission)
        router.add(protocol.FindProject, self._find)
        router.add(protocol.InitProject, self._init)

    async def _choose_mission(self, pid: int, request: protocol.ChooseMission) -> str:
        default = (await self._config.refresh()).project_in(request.folders) or DEFAULT_MISSION
        if request.run is None:
            return request.mission or default
        return self._runs.named(request.mission, request.run, default).mission

    async def _find(self, pid: int, request: protocol.FindProject) -> str | None:
        return (await self._config.refresh()).project_in(request.folders)

    async def _init(self, pid: int, request: protocol.InitProject) -> protocol.Initialised:
        """The folder is a real path. The sender holds the store's `init` lock."""
        folder, name, watch = request.folder, request.name, self._config
        refuse_unfit_project(folder, name)
        config = await watch.refresh()
        if known := config.projects.get(folder):
            if name not in (None, known.mission):
                raise SlotfsError(
                    f"{folder} has the mission `{known.mission}` already."
                    f" To change that, edit {known.declared_at}."
                )
            return protocol.Initialised(known.mission, known.declared_at.rpartition(":")[0], is_new=False)
        if watch.error:
            raise UsageError(f"No project can be added to a broken config. {watch.error}")
        if not watch.files.is_folder:
            raise UsageError(
                f"The config is the one file {watch.files.root}, which slotfs does not edit. Make the config"
                " a folder, or give --mission, or add a `project` block yourself."
            )
        name = name or mission_name(folder, self._is_taken)
        file = await self._add_file(f"project-{name}", declaration(config, folder, name))
        return protocol.Initialised(name, file, is_new=True)

    def _is_taken(self, name: str) -> bool:
        """Also by a mission that has left the config: its memory is still in the store."""
        config = self._config.current
        return (
            name in (DEFAULT_MISSION, *config.missions)
            or Address.of(SHARED, name) in config.memories
            or os.path.lexists(f"{self._store.home}/{folder_of(Address.of(MISSIONS, name))}")
        )

    async def _add_file(self, stem: str, text: str) -> str:
        """Returns it once it is in effect. If it breaks the config, it is taken out again."""
        watch = self._config
        try:
            file = watch.files.write_new(stem, text)
        except OSError as error:
            raise SlotfsError(
                f"Cannot add a file to the config, {watch.files.root}: {error.strerror}."
                " Mend that, or give --mission."
            ) from None
        watch.admission.admit(file)
        while file not in watch.loaded.files and not watch.error and file in await watch.find():
            await watch.refresh()  # It passes over a config that is still changing.
        if broken := watch.error:
            os.unlink(file)
            await watch.refresh()
            raise UsageError(f"The project was not added. {broken}")
        return file
