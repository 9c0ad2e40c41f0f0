"""Requests about projects: which mission a folder has, and giving it one."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import trio

from backends.store import folder_of
from fsmount import protocol
from fsmount.daemon.services import ROUTER, Services
from fsmount.host.worktrees import project_folders
from fsmount.projects.repositories import repository_at
from fsmount.projects.repository import record_identity, record_move, recorded_identity
from fsmount.protocol.owner import Linked, LinkProject
from policy.addresses import MISSIONS, SHARED, Address
from policy.config.projects import (
    Identity,
    declaration,
    hcl_string,
    mission_name,
    project_block,
    refuse_unfit_project,
    with_moved_folder,
)
from policy.config.syntax import parse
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
    known, text = config.projects.get(folder), watch.loaded.texts[1]
    if known and name not in (None, known.mission):
        file = known.declared_at.rpartition(":")[0]
        if text[file] == project_block(known.mission, folder):  # A link, which a name overrides.
            await edit_config(daemon, {file: declaration(config, folder, str(name))})
            return protocol.Initialised(str(name), file, is_new=True)
    if known:
        if name not in (None, known.mission):
            raise SlotfsError(
                f"{folder} has the mission `{known.mission}` already."
                f" To change that, edit {known.declared_at}."
            )
        return protocol.Initialised(known.mission, known.declared_at.rpartition(":")[0], is_new=False)
    name = name or _retired_name(daemon, folder) or mission_name(folder, partial(_is_taken, daemon))
    file = await _add_file(daemon, f"project-{name}", declaration(config, folder, name))
    return protocol.Initialised(name, file, is_new=True)


@ROUTER.handles
async def link(daemon: Services, request: LinkProject) -> Linked | None:
    config, folder = await daemon.config.refresh(), request.folder
    refuse_unfit_project(folder, request.name)

    def recognise() -> tuple[str, bool] | None:
        """A project that has moved comes before one that has been cloned."""
        record_identity(daemon.store, folder, own := _identity_at(folder))
        found = []
        for other, project in () if own is None or folder in config.projects else config.projects.items():
            if own and request.name in (None, project.mission):
                is_gone = not os.path.lexists(f"{other}/.git")
                theirs = recorded_identity(daemon.store, other)
                if not is_gone and (theirs is None or theirs.first_commit == own.first_commit):
                    theirs = _identity_at(other)  # It may have got its first commit or its remote just now.
                if theirs and own.is_same_project(theirs, other, is_gone=is_gone):
                    found.append((other, is_gone and own == theirs))
        return max(found, key=lambda entry: entry[1], default=None)

    if (found := await trio.to_thread.run_sync(recognise, abandon_on_cancel=True)) is None:
        return None
    other, has_moved = found
    mission, file = config.projects[other].mission, config.projects[other].declared_at.rpartition(":")[0]
    text = daemon.config.loaded.texts[1][file]
    # Or the next project at the old path would get this one's memory.
    if has_moved and (moved := with_moved_folder(text, other, folder)) != text:
        record_move(daemon.store, other, folder)
        await edit_config(daemon, {file: moved})
    else:
        file = await _add_file(daemon, f"project-{mission}", project_block(mission, folder))
    return Linked(mission, file, other, has_moved)


def _identity_at(folder: str) -> Identity | None:
    return repository.identity() if (repository := repository_at(folder)) else None


async def edit_config(daemon: Services, edits: Mapping[str, str]) -> None:
    """Replace these files' texts, unless that would break the config. Returns once they are in effect."""
    watch = daemon.config
    if watch.error:
        raise UsageError(f"Mend the config first. {watch.error}")
    files, texts = (loaded := watch.loaded).texts
    await trio.to_thread.run_sync(partial(watch.files.load, earlier=(files, {**texts, **edits})))
    try:
        for draft, file in [_draft(os.path.realpath(file), text) for file, text in edits.items()]:
            os.replace(draft, file)
    except OSError as error:
        raise SlotfsError(f"Cannot change {error.filename}: {error.strerror}. Mend that.") from None
    while watch.loaded is loaded and not watch.error:
        await watch.refresh()


def _draft(file: str, text: str) -> tuple[str, str]:
    with open(file, "rb") as old:
        ending = "\r\n" if b"\r\n" in old.read() else "\n"
    with open(f"{file}.draft", "w", encoding="utf-8", newline=ending) as draft:
        shutil.copymode(file, draft.name)
        draft.write(text)
        draft.flush()
        os.fsync(draft)
    return draft.name, file


def refuse_fixed_config(daemon: Services, block: str, other_way: str = "") -> None:
    if (watch := daemon.config).error:
        raise UsageError(f"No {block} can be added to a broken config. {watch.error}")
    if not watch.files.is_folder:
        raise UsageError(
            f"The config is the one file {watch.files.root}, which slotfs does not edit. Make the config"
            f" a folder,{other_way} or add a {block} yourself."
        )


def _retired_name(daemon: Services, folder: str) -> str | None:
    """Whoever works in a retired project again gets its memory back."""
    for file in Path(daemon.config.files.root).glob("*.retired"):
        with contextlib.suppress(OSError, ValueError, SlotfsError):
            if hcl_string(folder) in (text := file.read_text("utf-8-sig")):
                names = (
                    b.labels[0] for b in parse(str(file), text).blocks() if b.type == "project" and b.labels
                )
                return next((name for name in names if name not in daemon.config.current.missions), None)
    return None


def _is_taken(daemon: Services, name: str) -> bool:
    """Also by a mission that has left the config: its memory is still in the store."""
    config = daemon.config.current
    return (
        name in (DEFAULT_MISSION, *config.missions)
        or Address.of(SHARED, name) in config.memories
        or os.path.lexists(f"{daemon.store.home}/{folder_of(Address.of(MISSIONS, name))}")
    )


async def _add_file(daemon: Services, stem: str, text: str) -> str:
    watch = daemon.config
    refuse_fixed_config(daemon, "`project` block", " or give --mission,")
    try:
        file = watch.files.write_new(stem, text)
    except OSError as error:
        raise SlotfsError(
            f"Cannot add a file to the config, {watch.files.root}: {error.strerror}."
            " Mend that, or give --mission."
        ) from None
    return await adopt_file(daemon, file, "The project was not added")


async def adopt_file(daemon: Services, file: str, failure: str) -> str:
    """Returns it once it is in effect. If it breaks the config, it is taken out again."""
    (watch := daemon.config).admission.admit(file)
    while file not in watch.loaded.files and not watch.error and file in await watch.find():
        await watch.refresh()  # It passes over a config that is still changing.
    if broken := watch.error:
        os.unlink(file)
        await watch.refresh()
        raise UsageError(f"{failure}. {broken}")
    return file
