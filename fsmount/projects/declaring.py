"""Changing the config: declaring a project, moving it, and bringing a retired one back."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import trio

from backends.store import folder_of
from fsmount.daemon.core import Core
from fsmount.host.paths import free_path
from policy.addresses import MISSIONS, SHARED, Address
from policy.config.projects import blocks_of, declaration, project_block, without_folders, written_block
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION, NO_MISSION

RETIRED = ".retired"


def written_block_of(core: Core, folder: str) -> str | None:
    """None if the user wrote or edited the folder's `project` block, which holds for whatever is there."""
    project = core.config.current.projects[folder]
    return written_block(core.config.loaded.texts[1][project.file], project.mission, folder)


async def unbind(core: Core, folder: str) -> None:
    """Take the folder from its project, whose memory stays. Its block is as slotfs wrote it."""
    project, block = core.config.current.projects[folder], str(written_block_of(core, folder))
    text = core.config.loaded.texts[1][project.file]
    await edit_config(core, {project.file: text.replace(block, project_block(project.mission, None))})


async def bind(core: Core, folder: str, mission: str, *, subfolders: bool) -> str:
    """Give the folder to a mission, which is declared if need be. Returns the file."""
    refuse_fixed_config(core, "`project` block", " or give --mission,")
    if mission not in core.config.current.missions:
        await _bring_back(core, mission)
    (files, texts), block = core.config.loaded.texts, project_block(mission, folder, subfolders=subfolders)
    for file in files:
        if vacant := written_block(texts[file], mission, None):
            await edit_config(core, {file: texts[file].replace(vacant, block, 1)})
            return file
    return await _add_file(
        core, f"project-{mission}", declaration(core.config.current, folder, mission) + block
    )


def retire_file(file: str) -> str:
    """Returns its new name. Another project may have been retired with a file of the same name."""
    retired = free_path(file.removesuffix(".hcl"), f".hcl{RETIRED}")
    os.rename(file, retired)
    return retired


def retired_texts(config_folder: str) -> Iterator[tuple[str, str]]:
    for file in sorted(Path(config_folder).rglob(f"*.hcl{RETIRED}")):
        with contextlib.suppress(UnicodeDecodeError):
            yield str(file), file.read_text("utf-8-sig")


async def _bring_back(core: Core, mission: str) -> None:
    """With all its settings, and none of its old folders: other projects may be there by now."""
    found, declared = [], set[tuple[str, ...]]()
    # It may have been declared anew and retired again. Of two blocks for one thing, the later counts.
    latest_first = sorted(retired_texts(core.config.files.root), key=lambda one: -os.stat(one[0]).st_ctime)
    for file, text in latest_first:
        with contextlib.suppress(SlotfsError):
            blocks = blocks_of(mission, file, text)[0]
            names = {(block.type, *block.labels) for block in blocks if block.type != "project"}
            if blocks and declared.isdisjoint(names):
                declared |= names
                found.append((("mission", mission) not in names, file, text))
    for _, file, text in sorted(found):  # The mission first, since the other blocks name it.
        stem = os.path.relpath(file, core.config.files.root).removesuffix(f".hcl{RETIRED}")
        await _add_file(core, stem, without_folders(text), os.stat(file).st_mode)
        os.unlink(file)


def is_taken(core: Core, name: str) -> bool:
    """Also by a mission that has left the config: its memory is still in the store."""
    config = core.config.current
    return (
        name in (DEFAULT_MISSION, NO_MISSION, *config.missions)
        or Address.of(SHARED, name) in config.memories
        or os.path.lexists(f"{core.store.home}/{folder_of(Address.of(MISSIONS, name))}")
    )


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


async def _add_file(core: Core, stem: str, text: str, mode: int = 0o644) -> str:
    watch = core.config
    try:
        file = watch.files.write_new(stem, text, mode)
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
