"""Moving Claude Code's notes from the top of a memory, where releases up to 0.3 had them.

Some are copies that `init` made of its folder, and the others it wrote there under `agent`.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import partial

import trio

from backends.store import folder_of
from fsmount.automemory.folder import read_note
from fsmount.automemory.link import Link, keep_out_of_git
from fsmount.daemon.core import Core
from fsmount.history import queries
from fsmount.history.database import Database, History
from fsmount.host.births import birth_of_folder
from fsmount.runs.live import Runs
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.addresses import Address
from policy.callers import OWNER, Caller
from policy.edits import Edit
from policy.names import CORE_FILE, MEMORY_FILE
from policy.notes.auto_memory import INDEX, LARGEST_NOTE, base_of, folder_for, is_auto_note, linked_from
from policy.versions import Version

PROGRAM = "claude"
_COPYING_SECONDS = 30.0
_LINE = re.compile(rb"^(?!#|---)\S.{0,200}", re.MULTILINE)
_MOST_LINES = 200
_in_thread = trio.to_thread.run_sync


async def move_old_notes(core: Core, root: SlotRoot, link: Link | None, names: Iterable[str]) -> None:
    """`names` are those in the link's folder. What a copy first held becomes the base of its merge."""
    slot, edits = root.slot, []
    theirs: dict[str, bytes | None] = {}
    for name in filter(is_auto_note, names):
        with contextlib.suppress(OSError):  # The sync that follows tells of it.
            theirs[name] = await _in_thread(read_note, link.path, name) if link else None
    index = await service.read(slot, INDEX, LARGEST_NOTE)
    named = {INDEX, *theirs, *linked_from((index and index.text) or b"")}
    births = link and link.birth, birth_of_folder(f"{core.store.home}/{folder_of(slot.spec.address)}")
    born, made = (float((birth or "inf").partition(":")[0]) for birth in births)
    origins, copies = await core[History].read(
        partial(_origins, slot.spec.address, named, theirs, born, made)
    )
    for name in sorted({*named, *copies} - {MEMORY_FILE, CORE_FILE}):
        if not is_auto_note(name) or name.startswith("/") or slot.spec.protects(name, False):
            continue
        ours, target = await service.read(slot, name, LARGEST_NOTE), f"{folder_for(PROGRAM)}/{name}"
        if not (ours or name in copies) or await service.lstat(slot, target):
            continue
        run = origins[name].author.as_run if name in origins else None
        is_written = run and core[Runs].records.get(run).program == PROGRAM
        if link and name in copies:
            link.base[name] = base_of(copies[name])
        elif not (is_written or await _in_thread(_are_alike, ours and ours.text, theirs.get(name))):
            continue
        if ours and ours.text is not None:
            edits += [Edit(name, ours, None), Edit(target, None, ours)]
    if link:
        await link.save()
    if edits:
        await keep_out_of_git(root)
        await service.apply(root, Caller(0, OWNER), edits)


def _origins(
    slot: Address, named: set[str], theirs: Mapping[str, bytes | None], born: float, made: float, db: Database
) -> tuple[dict[str, Version], dict[str, bytes]]:
    """The first version of each file that is `named`, and the first text of each that `init` has copied.

    It copied as the owner, just after the memory was `made`, from a folder that had been `born` before.
    A backup does not keep those times, so a likeness will do too.
    """

    def first_versions(paths: Iterable[str]) -> dict[str, Version]:
        return {path: found[0] for path in paths if (found := queries.of_path(db, slot, path))}

    def copies_among(paths: Iterable[str], since: float) -> dict[str, bytes]:
        return {
            path: text
            for path, first in first_versions(paths).items()
            if first.author == OWNER and not first.origin
            if (text := queries.content_of_version(db, first.id)) is not None
            if abs(first.time - since) < _COPYING_SECONDS or _are_alike(text, theirs.get(path))
        }

    origins, copies = first_versions(named), copies_among(theirs, made if born < made else 0)
    if INDEX in copies:  # What it names and the folder lacks, Claude Code has deleted since.
        copies |= copies_among(linked_from(copies[INDEX]), origins[INDEX].time)
    return origins, copies


def _are_alike(ours: bytes | None, theirs: bytes | None) -> bool:
    """Whether most lines of the shorter are in the other too, or nearly."""
    shorter, longer = sorted((_LINE.findall(text or b"")[:_MOST_LINES] for text in (ours, theirs)), key=len)
    return 2 * sum(
        line in longer or bool(get_close_matches(line, longer, 1, 0.85)) for line in shorter
    ) > len(shorter)
