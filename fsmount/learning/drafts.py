"""Reading a memory for `tidy`, and reading back what an agent has made of a copy."""

import contextlib
import os
import stat
import time
from collections.abc import Mapping
from typing import NamedTuple

from backends.anchor import Anchor, Cursor, open_file
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.files import read_tree
from fsmount.client.rpc import Attempt, ask_slot
from fsmount.client.slots import choose_mission
from fsmount.learning import findings
from fsmount.learning.proposals import TextEdit
from fsmount.learning.tidying import LARGEST_CLEANUP, LARGEST_COPY
from fsmount.protocol.owner import ListGone
from policy.addresses import MISSIONS, Address, SlotPath, resolve_slot
from policy.errors import SlotfsError
from policy.names import CONTROL_FOLDER, MISSION_SLOT, WARNINGS_FILE
from policy.notes.screening import LARGEST_SCANNED
from policy.notes.warnings import NoteWarning
from policy.versions import is_versioned

_NOT_NOTES = (CONTROL_FOLDER, WARNINGS_FILE)


class FolderTexts(NamedTuple):
    texts: dict[str, bytes]
    others: set[str]
    """What is neither a text file nor a folder, or cannot be read."""
    times: dict[str, float]
    """Of the last change of everything in it."""


def read_folder(top: str, slot: Address) -> FolderTexts:
    """No link is followed."""
    found, size = FolderTexts({}, set(), {}), 0

    for (path, mode, _, changed), data in read_tree(
        top, LARGEST_SCANNED, lambda path: is_versioned(path) and path not in _NOT_NOTES
    ):
        found.times[path] = changed
        if data is not None and b"\0" not in data:
            found.texts[path] = data
            size += len(data)
        elif not stat.S_ISDIR(mode):
            found.others.add(path)
        if size > LARGEST_COPY:
            raise SlotfsError(f"{slot} has more than 256 MiB of text, too much to tidy. Split the memory.")
    return found


def memories_meant(daemon: Daemon, mission: str | None, slot: str | None) -> tuple[str, list[Address]]:
    """The mission, and the one memory that is named or else all of the mission's."""
    chosen = choose_mission(daemon, mission)
    if slot not in (None, MISSION_SLOT):
        address = resolve_slot(str(slot), daemon.ask(protocol.ListMemories()), None, "memory")
        return address.names[0] if address.area == MISSIONS else chosen, [address]
    memories = daemon.ask(protocol.ListSlots(chosen)).memories
    return chosen, [resolve_slot(slot, memories, chosen, "memory")] if slot else memories


def examine(daemon: Daemon, slot: Address) -> tuple[FolderTexts, list[NoteWarning]]:
    attempt = Attempt(top := daemon.folder_of(slot))
    try:
        folder, warnings = read_folder(top, slot), ask_slot(top, protocol.GetWarnings())
    except OSError as error:
        raise SlotfsError(f"Cannot read all of {slot}. {attempt.explain(error)}") from None
    usage, scans = daemon.ask(protocol.GetUsage(slot)), daemon.ask(protocol.ListMemories())[slot].scan_secrets
    texts = [
        findings.NoteText(
            SlotPath(slot, path), data, max(folder.times[path], usage.since, usage.last.get(path, 0))
        )
        for path, data in sorted(folder.texts.items())
    ]
    found = [findings.of_size(warning) for warning in warnings if warning.kind == "oversize"]
    found += [warning for warning in warnings if warning.kind == "encoding"]
    gone = daemon.ask(ListGone(slot))
    found += findings.findings_in(texts, folder.times, time.time(), scan_secrets=scans, gone=gone)
    return folder, sorted(found, key=lambda finding: (finding.path, finding.figures["line"]))


def write_copy(top: str, texts: Mapping[str, bytes]) -> None:
    with contextlib.closing(Anchor(top)) as anchor, contextlib.closing(Cursor(anchor)) as cursor:
        for path, data in texts.items():
            parent, name = cursor.parent_of(path, create=True)
            with open(open_file(parent, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
                file.write(data)


def edits_between(before: FolderTexts, after: FolderTexts) -> list[TextEdit]:
    if unfit := sorted(after.others | (before.others & after.texts.keys())):
        raise SlotfsError(
            f"The command left {unfit[0]}, which is no readable text file or would replace something that is"
            " none. So nothing was proposed. Have it write text files only."
        )
    pairs = (
        TextEdit(p, before.texts.get(p), after.texts.get(p)) for p in sorted({*before.texts, *after.texts})
    )
    edits = [edit for edit in pairs if edit.old != edit.new]
    if sum(len(edit.old or b"") + len(edit.new or b"") + len(edit.path) for edit in edits) > LARGEST_CLEANUP:
        raise SlotfsError("The changed files are more than 8 MiB, so nothing was proposed. Tidy in parts.")
    return edits
