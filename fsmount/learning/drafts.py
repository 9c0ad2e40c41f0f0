"""The copy of a memory that an agent cleans up, and what the agent has made of it."""

import contextlib
import os
import stat
from collections.abc import Mapping

from backends.anchor import Anchor, Cursor, open_file
from backends.interface import Stat
from backends.trees import read_tree
from fsmount.learning.proposals import TextEdit
from fsmount.learning.tidying import LARGEST_CLEANUP, LARGEST_COPY
from policy.addresses import Address
from policy.errors import SlotfsError
from policy.names import CONTROL_FOLDER, STAGING_PREFIX, WARNINGS_FILE
from policy.notes.screening import LARGEST_SCANNED
from policy.versions import is_versioned

_NOT_NOTES = (CONTROL_FOLDER, WARNINGS_FILE)


class FolderTexts:
    def __init__(self, slot: Address) -> None:
        self._slot, self._size = slot, 0
        self.texts: dict[str, bytes] = {}
        self.others: set[str] = set()
        """What is neither a text file nor a folder, or cannot be read."""
        self.times: dict[str, float] = {}
        """Of the last change of everything in it."""

    def add(self, path: str, st: Stat, data: bytes | None) -> None:
        self.times[path] = st.st_mtime_ns / 1e9
        if data is not None and b"\0" not in data:
            self.texts[path] = data
            self._size += len(data)
        elif not stat.S_ISDIR(st.st_mode):
            self.others.add(path)
        if self._size > LARGEST_COPY:
            raise SlotfsError(
                f"{self._slot} has more than 256 MiB of text, too much to tidy. Split the memory."
            )


def may_be_tidied(path: str) -> bool:
    return is_versioned(path) and path not in _NOT_NOTES and not path.startswith(STAGING_PREFIX)


def read_folder(top: str, slot: Address) -> FolderTexts:
    """No link is followed."""
    found = FolderTexts(slot)
    for entry in read_tree(top, LARGEST_SCANNED, may_be_tidied):
        found.add(*entry)
    return found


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
