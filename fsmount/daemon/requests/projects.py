"""Requests about projects: which mission a folder has, and giving it one."""

import os
from functools import partial

import trio

from backends.store import folder_of
from fsmount import protocol
from fsmount.daemon.services import ROUTER, Services
from fsmount.host.worktrees import project_folders
from policy.addresses import MISSIONS, SHARED, Address
from policy.config.projects import declaration, mission_name, refuse_unfit_project
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION, is_within


async def _project_at(daemon: Services, folder: str | None) -> str | None:
    config = await daemon.config.refresh()
    if not (folder and config.projects) or is_within(folder, daemon.about.mountpoint):
        return None  # In the mount, the daemon would wait for itself.
    if folder in config.projects:
        return config.projects[folder].mission
    return config.project_in(await trio.to_thread.run_sync(project_folders, folder, abandon_on_cancel=True))


async def mission_at(daemon: Services, folder: str | None) -> str:
    """That of the project which the real path `folder` is in, or the default."""
    return await _project_at(daemon, folder) or DEFAULT_MISSION


@ROUTER.handles
async def find_project(daemon: Services, request: protocol.FindProject) -> str | None:
    return await _project_at(daemon, request.folder)


@ROUTER.handles
async def choose_mission(daemon: Services, request: protocol.ChooseMission) -> str:
    default = await mission_at(daemon, request.folder)
    if request.run is None:
        return request.mission or default
    return daemon.runs.named(request.mission, request.run, default).mission


@ROUTER.handles
async def init(daemon: Services, request: protocol.InitProject) -> protocol.Initialised:
    """The folder is a real path. The sender holds the store's `init` lock."""
    folder, name, watch = request.folder, request.name, daemon.config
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
    name = name or mission_name(folder, partial(_is_taken, daemon))
    file = await _add_file(daemon, f"project-{name}", declaration(config, folder, name))
    return protocol.Initialised(name, file, is_new=True)


def _is_taken(daemon: Services, name: str) -> bool:
    """Also by a mission that has left the config: its memory is still in the store."""
    config = daemon.config.current
    return (
        name in (DEFAULT_MISSION, *config.missions)
        or Address.of(SHARED, name) in config.memories
        or os.path.lexists(f"{daemon.store.home}/{folder_of(Address.of(MISSIONS, name))}")
    )


async def _add_file(daemon: Services, stem: str, text: str) -> str:
    """Returns it once it is in effect. If it breaks the config, it is taken out again."""
    watch = daemon.config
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
