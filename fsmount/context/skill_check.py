"""The skills that agents would not get, found without a mount."""

import contextlib
import os
import tempfile
from dataclasses import replace

import trio

from backends.directory import DirectorySource
from backends.kinds import open_backend
from backends.locks import Backlog
from backends.resources import Resources
from backends.store import Store, folder_of
from fsmount.context.skill_search import skills_of
from fsmount.vfs.slots.slot import Slot
from policy.config.model import Config
from policy.notes.warnings import NoteWarning
from policy.sources import IN_STORE


def skill_faults(config: Config, home: str) -> list[NoteWarning]:
    """What is wrong with the skills of each memory that has a folder on this machine."""
    return trio.run(_search, config, os.path.realpath(home))


async def _search(config: Config, home: str) -> list[NoteWarning]:
    faults: list[NoteWarning] = []
    # Backends want a store, and opening the real one would write in it.
    with tempfile.TemporaryDirectory(prefix="slotfs-check-") as empty, contextlib.ExitStack() as stack:
        resources = Resources(Store(empty))
        for opened in (resources.store.anchor, resources.root, resources.uncached_root, resources.watcher):
            stack.callback(opened.close)
        for spec in config.memories.values():
            if spec.source == IN_STORE:
                spec = replace(spec, source=DirectorySource(f"{home}/{folder_of(spec.address)}"))
            if spec.source.folders and os.path.isdir(spec.source.folders[0]):
                faults += (await skills_of(Slot(spec, open_backend(spec, resources), Backlog()))).faults
    return faults
