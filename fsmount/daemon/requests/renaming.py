"""Requests that rename a project, and retire it."""

import os
from functools import partial

import trio

from fsmount.daemon.requests.projects import edit_config
from fsmount.daemon.services import ROUTER, Services
from fsmount.projects import renaming
from fsmount.protocol.owner import RenameProject, RetireProject
from policy.addresses import MISSIONS, SHARED, Address, SlotPath
from policy.config.projects import blocks_of, refuse_unfit_project, with_new_name
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION


async def _config_naming(daemon: Services, mission: str) -> dict[str, str]:
    """The texts of the files that have blocks of it. Raises SlotfsError while it is in use."""
    await daemon.config.refresh()
    if mission == DEFAULT_MISSION:
        raise UsageError(
            "`default` is no project's mission. Go to the project's folder, or name its mission."
        )
    if live := [run.id for run in daemon.runs.live if run.mission == mission]:
        raise SlotfsError(f"Run {live[0]} of {mission} is still going. Let it end first.")
    pending = await daemon.for_slots.inbox.pending()
    if any(one.slot == Address.of(MISSIONS, mission) for one in pending):
        raise SlotfsError(f"Proposals for {mission} are waiting. Decide on them first: slotfs inbox --review")
    files, texts = daemon.config.loaded.texts
    return {file: texts[file] for file in files if blocks_of(mission, file, texts[file])[0]}


@ROUTER.handles
async def rename(daemon: Services, request: RenameProject) -> None:
    """The config changes first. From then on it is as after a rename by hand, which this completes."""
    old, new, store = request.mission, request.name, daemon.store
    refuse_unfit_project("/", new)
    texts, config = await _config_naming(daemon, old), daemon.config.current
    source, target = (Address.of(MISSIONS, name) for name in (old, new))
    if not (texts or (new in config.missions and source in store.stored_memories())):
        config.mission(old)
    if (spec := config.memories.get(source)) and spec.source.type != "directory":
        raise SlotfsError(f"{source} has a {spec.source.type} backend, where others know it by that name.")
    if Address.of(SHARED, new) in config.memories:
        raise SlotfsError(f"There is a shared memory `{new}`. Choose another name.")
    if (texts and new in config.missions) or renaming.has_notes(store, new):
        raise SlotfsError(
            f"There is a mission `{new}` already, in the config or the store. Choose another name."
        )
    if texts:
        await edit_config(daemon, {file: with_new_name(old, new, file, text) for file, text in texts.items()})
    await trio.to_thread.run_sync(renaming.rename_runs, store, old, new)
    if target in daemon.config.current.memories:
        slot = daemon.slots.root_of(target).slot
        async with slot.lock:
            if renaming.has_notes(store, new):
                raise SlotfsError(
                    f"{target} was written just now. Move that away, and give both names again."
                )
            await daemon.history.rewrite(partial(renaming.rename_in_history, old, new))
            renaming.rename_memory(store, old, new)
            slot.attach(slot.backend)
        async for path, _ in slot.backend.scan(""):
            daemon.usage.move(SlotPath(source, path), SlotPath(target, path))


@ROUTER.handles
async def retire(daemon: Services, request: RetireProject) -> list[str]:
    texts = await _config_naming(daemon, request.mission)
    daemon.config.current.mission(request.mission)
    for file, text in texts.items():
        own, others = blocks_of(request.mission, file, text)
        if others or len(texts) == len(daemon.config.loaded.files):
            where = ", ".join(block.where for block in own)
            raise SlotfsError(f"{file} holds more than this project. Delete its blocks yourself: {where}")
    for file in texts:
        os.rename(file, f"{file}.retired")
    while request.mission in (await daemon.config.refresh()).missions and not daemon.config.error:
        await trio.lowlevel.checkpoint()
    return [f"{file}.retired" for file in texts]
