"""Declaring a project in the config."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import trio
from msgspec import Struct

from backends.store import folder_of
from fsmount.daemon.core import Core
from fsmount.projects.repositories import repository_at
from fsmount.projects.repository import record_identity, record_move, recorded_identity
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
from policy.names import DEFAULT_MISSION


class Initialised(Struct):
    mission: str
    file: str
    """The config file that declares the project."""
    is_new: bool


class Linked(Struct):
    mission: str
    file: str
    known_from: str
    """The project's folder that holds the same repository, or held it."""
    has_moved: bool


async def declare(core: Core, folder: str, name: str | None) -> Initialised:
    """The folder is a real path."""
    watch = core.config
    refuse_unfit_project(folder, name)
    config = await watch.refresh()
    known, text = config.projects.get(folder), watch.loaded.texts[1]
    if known and name not in (None, known.mission):
        file = known.declared_at.rpartition(":")[0]
        if text[file] == project_block(known.mission, folder):  # A link, which a name overrides.
            await edit_config(core, {file: declaration(config, folder, str(name))})
            return Initialised(str(name), file, is_new=True)
    if known:
        if name not in (None, known.mission):
            raise SlotfsError(
                f"{folder} has the mission `{known.mission}` already."
                f" To change that, edit {known.declared_at}."
            )
        return Initialised(known.mission, known.declared_at.rpartition(":")[0], is_new=False)
    name = name or _retired_name(core, folder) or mission_name(folder, partial(_is_taken, core))
    file = await _add_file(core, f"project-{name}", declaration(config, folder, name))
    return Initialised(name, file, is_new=True)


async def link(core: Core, folder: str, name: str | None) -> Linked | None:
    """Give a work tree the mission of the project that it is a clone of, or that has moved there.

    If there is a `name`, no other mission will do.
    """
    config = await core.config.refresh()
    refuse_unfit_project(folder, name)

    def recognise() -> tuple[str, bool] | None:
        """A project that has moved comes before one that has been cloned."""
        record_identity(core.store, folder, own := _identity_at(folder))
        found = []
        for other, project in () if own is None or folder in config.projects else config.projects.items():
            if own and name in (None, project.mission):
                is_gone = not os.path.lexists(f"{other}/.git")
                theirs = recorded_identity(core.store, other)
                if not is_gone and (theirs is None or theirs.first_commit == own.first_commit):
                    theirs = _identity_at(other)  # It may have got its first commit or its remote just now.
                if theirs and own.is_same_project(theirs, other, is_gone=is_gone):
                    found.append((other, is_gone and own == theirs))
        return max(found, key=lambda entry: entry[1], default=None)

    if (found := await trio.to_thread.run_sync(recognise, abandon_on_cancel=True)) is None:
        return None
    other, has_moved = found
    mission, file = config.projects[other].mission, config.projects[other].declared_at.rpartition(":")[0]
    text = core.config.loaded.texts[1][file]
    # Or the next project at the old path would get this one's memory.
    if has_moved and (moved := with_moved_folder(text, other, folder)) != text:
        record_move(core.store, other, folder)
        await edit_config(core, {file: moved})
    else:
        file = await _add_file(core, f"project-{mission}", project_block(mission, folder))
    return Linked(mission, file, other, has_moved)


def _identity_at(folder: str) -> Identity | None:
    return repository.identity() if (repository := repository_at(folder)) else None


async def edit_config(core: Core, edits: Mapping[str, str]) -> None:
    """Replace these files' texts, unless that would break the config. Returns once they are in effect."""
    watch = core.config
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


def refuse_fixed_config(core: Core, block: str, other_way: str = "") -> None:
    if (watch := core.config).error:
        raise UsageError(f"No {block} can be added to a broken config. {watch.error}")
    if not watch.files.is_folder:
        raise UsageError(
            f"The config is the one file {watch.files.root}, which slotfs does not edit. Make the config"
            f" a folder,{other_way} or add a {block} yourself."
        )


def _retired_name(core: Core, folder: str) -> str | None:
    """Whoever works in a retired project again gets its memory back."""
    for file in Path(core.config.files.root).glob("*.retired"):
        with contextlib.suppress(OSError, ValueError, SlotfsError):
            if hcl_string(folder) in (text := file.read_text("utf-8-sig")):
                names = (
                    b.labels[0] for b in parse(str(file), text).blocks() if b.type == "project" and b.labels
                )
                return next((name for name in names if name not in core.config.current.missions), None)
    return None


def _is_taken(core: Core, name: str) -> bool:
    """Also by a mission that has left the config: its memory is still in the store."""
    config = core.config.current
    return (
        name in (DEFAULT_MISSION, *config.missions)
        or Address.of(SHARED, name) in config.memories
        or os.path.lexists(f"{core.store.home}/{folder_of(Address.of(MISSIONS, name))}")
    )


async def _add_file(core: Core, stem: str, text: str) -> str:
    watch = core.config
    refuse_fixed_config(core, "`project` block", " or give --mission,")
    try:
        file = watch.files.write_new(stem, text)
    except OSError as error:
        raise SlotfsError(
            f"Cannot add a file to the config, {watch.files.root}: {error.strerror}."
            " Mend that, or give --mission."
        ) from None
    return await adopt_file(core, file, "The project was not added")


async def adopt_file(core: Core, file: str, failure: str) -> str:
    """Returns it once it is in effect. If it breaks the config, it is taken out again."""
    (watch := core.config).admission.admit(file)
    while file not in watch.loaded.files and not watch.error and file in await watch.find():
        await watch.refresh()  # It passes over a config that is still changing.
    if broken := watch.error:
        os.unlink(file)
        await watch.refresh()
        raise UsageError(f"{failure}. {broken}")
    return file
