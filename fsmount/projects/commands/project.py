"""`slotfs project`."""

from functools import partial

import trio

from fsmount.cli.options import NEEDLESS_YES, Command, argument, flag, option
from fsmount.conversations.live import Conversations
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.history.database import History
from fsmount.learning.inbox import Inbox
from fsmount.learning.usage import UsageLog
from fsmount.projects.commands import _renaming
from fsmount.projects.declaring import edit_config, is_taken, retire_file
from fsmount.projects.finding import Projects
from fsmount.runs.live import Runs
from policy.addresses import MISSIONS, SHARED, Address, SlotPath
from policy.config.projects import blocks_of, refuse_unfit_project, with_new_name
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION, NO_MISSION


@Command("Setting up")
async def project(
    call: Call,
    mission: str | None = argument("[MISSION]", "By default the current project's."),
    name: str | None = option("--rename", "NAME", "Its memory, history, runs and conversations go along."),
    retire: bool = flag("--retire", "Take it out of the config. Nothing is deleted."),
    yes: bool = NEEDLESS_YES,
) -> None:
    """Rename a project, or retire it.

    Example: slotfs project --rename store
    """
    if (name is None) != retire:
        raise UsageError("Give either --rename NAME or --retire.")
    mission = await call.mission(mission)
    if name is None:
        files = ", ".join(await _retire(call.core, mission))
        call.out(f"Retired {mission}. Its config is now {files}, and its memory stays in the store.")
        call.out(f"To bring it back, in its folder: slotfs init {mission}")
    else:
        await _rename(call.core, mission, name)
        call.out(f"Renamed {mission} to {name}")


async def _config_naming(core: Core, mission: str) -> dict[str, str]:
    """The texts of the files that have blocks of it. Raises SlotfsError while it is in use."""
    await core.config.refresh()
    if mission in (DEFAULT_MISSION, NO_MISSION):
        raise UsageError("That is no project's mission. Go to the project's folder, or name its mission.")
    if live := [run.id for run in core[Runs].live if run.mission == mission]:
        raise SlotfsError(f"Run {live[0]} of {mission} is still going. Let it end first.")
    conversations = core[Conversations]
    await conversations.catch_up([run for run in conversations.lagging if run.mission == mission])
    pending = await core[Inbox].pending()
    if any(one.slot == Address.of(MISSIONS, mission) for one in pending):
        raise SlotfsError(f"Proposals for {mission} are waiting. Decide on them first: slotfs inbox --review")
    files, texts = core.config.loaded.texts
    return {file: texts[file] for file in files if blocks_of(mission, file, texts[file])[0]}


async def _rename(core: Core, old: str, new: str) -> None:
    """The config changes first. From then on it is as after a rename by hand, which this completes."""
    store = core.store
    refuse_unfit_project("/", new)
    texts, config = await _config_naming(core, old), core.config.current
    source, target = (Address.of(MISSIONS, name) for name in (old, new))
    if not (texts or (new in config.missions and source in store.stored_memories())):
        config.mission(old)
    if (spec := config.memories.get(source)) and spec.source.type != "directory":
        raise SlotfsError(f"{source} has a {spec.source.type} backend, where others know it by that name.")
    if Address.of(SHARED, new) in config.memories:
        raise SlotfsError(f"There is a shared memory `{new}`. Choose another name.")
    if (texts and is_taken(core, new)) or _renaming.has_notes(store, new):
        raise SlotfsError(
            f"There is a mission `{new}` already, in the config or the store. Choose another name."
        )
    if texts:
        await edit_config(core, {file: with_new_name(old, new, file, text) for file, text in texts.items()})
    await trio.to_thread.run_sync(_renaming.rename_runs, store, old, new)
    if target in core.config.current.memories:
        slot = core.slots.root_of(target).slot
        async with slot.lock:
            if _renaming.has_notes(store, new):
                raise SlotfsError(
                    f"{target} was written just now. Move that away, and give both names again."
                )
            await core[History].rewrite(partial(_renaming.rename_in_history, old, new))
            _renaming.rename_memory(store, old, new)
            slot.attach(slot.backend)
        async for path, _ in slot.backend.scan(""):
            core[UsageLog].move(SlotPath(source, path), SlotPath(target, path))
    for listener in core[Projects].when_renamed:
        await listener(old, new)


async def _retire(core: Core, mission: str) -> list[str]:
    texts = await _config_naming(core, mission)
    core.config.current.mission(mission)
    for folder, project in core.config.current.projects.items():
        if project.mission == mission:
            await core[Projects].holds_its_project(folder)  # So that it is known when it comes back.
    for file, text in texts.items():
        own, others = blocks_of(mission, file, text)
        if others or len(texts) == len(core.config.loaded.files):
            where = ", ".join(block.where for block in own)
            raise SlotfsError(f"{file} holds more than this project. Delete its blocks yourself: {where}")
    retired = [retire_file(file) for file in texts]
    while mission in (await core.config.refresh()).missions and not core.config.error:
        await trio.lowlevel.checkpoint()
    return retired
