"""Giving a project a mission of its own."""

import os
from typing import NamedTuple

from backends.store import memory_folder
from fsmount.daemon.service import Service
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION
from policy.projects import mission_block, mission_name, project_block, refuse_unfit_project
from policy.slots import SlotKind


class Initialised(NamedTuple):
    mission: str
    file: str
    """The config file that declares the project."""
    is_new: bool


async def init_project(service: Service, folder: str, name: str | None) -> Initialised:
    """`folder` is a real path. The caller holds the store's `init` lock."""
    refuse_unfit_project(folder, name)
    await service.refresh_config()
    watch, config = service.config, service.tree.config
    if known := config.projects.get(folder):
        if name not in (None, known.mission):
            raise SlotfsError(
                f"{folder} has the mission `{known.mission}` already."
                f" To change that, edit {known.declared_at}."
            )
        return Initialised(known.mission, known.declared_at.rpartition(":")[0], is_new=False)
    if watch.error:
        raise UsageError(f"No project can be added to a broken config. {watch.error}")
    name = name or mission_name(folder, lambda choice: _is_taken(service, choice))
    text = _declaration(service, folder, name)
    if not watch.files.is_folder:
        raise UsageError(
            f"The config is the one file {watch.files.root}, which slotfs does not edit. Make the config a"
            " folder, or give --mission, or add a `project` block yourself."
        )
    try:
        file = watch.files.write_new(f"project-{name}", text)
    except OSError as error:
        raise SlotfsError(
            f"Cannot add a file to the config, {watch.files.root}: {error.strerror}."
            " Mend that, or give --mission."
        ) from None
    watch.admission.admit(file)
    # It passes over a config that is still changing.
    while file not in watch.loaded.files and not watch.error and file in watch.files.find():
        await service.refresh_config()
    if broken := watch.error:
        os.unlink(file)
        await service.refresh_config()
        raise UsageError(f"The project was not added. {broken}")
    return Initialised(name, file, is_new=True)


def _is_taken(service: Service, name: str) -> bool:
    """Also by a mission that has left the config: its memory is still in the store."""
    config = service.tree.config
    return (
        name == DEFAULT_MISSION
        or name in config.missions
        or f"shared/{name}" in config.memories
        or os.path.lexists(f"{service.store.home}/{memory_folder(f'missions/{name}')}")
    )


def _declaration(service: Service, folder: str, name: str) -> str:
    config = service.tree.config
    for other, project in config.projects.items():
        if project.mission == name:
            raise SlotfsError(
                f"`{name}` is the mission of the project in {other}. Choose another name. If this is that"
                f" project, or is to share its memory, add the folder at {project.declared_at}."
            )
    if name in config.missions:
        return project_block(name, folder)
    shared = [
        spec.name
        for spec in config.memories.values()
        if spec.kind is SlotKind.SHARED and DEFAULT_MISSION in spec.missions
    ]
    return mission_block(name, folder, shared) + project_block(name, folder)
