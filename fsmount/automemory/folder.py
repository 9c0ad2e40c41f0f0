"""Reading and writing a program's folder of notes. All here may block, and no link is followed."""

import contextlib
import os
import stat
from collections.abc import Collection, Mapping

from backends.anchor import closing, readable
from fsmount.programs.transcripts import open_regular, real_folder, replacing
from policy.edits import Outdated
from policy.names import join
from policy.notes.auto_memory import INDEX, LARGEST_NOTE
from policy.notes.scope import may_hold_notes

Change = tuple[bytes | None, bytes | None]
"""What a file is expected to hold, and what it is to hold. None stands for no file."""


def entries_in(path: str, reserved: Collection[str], below: str = "") -> dict[str, os.stat_result]:
    """Raises OSError for a folder that cannot be read, whose notes must not pass for deleted."""
    found = {}
    with os.scandir(f"{path}/{below}") as entries:
        for entry in entries:
            if (name := join(below, entry.name)) not in reserved and may_hold_notes(name):
                with contextlib.suppress(FileNotFoundError):
                    found[name] = entry.stat(follow_symlinks=False)
                    found |= entries_in(path, reserved, name) if stat.S_ISDIR(found[name].st_mode) else {}
    return found


def read_note(path: str, name: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), open_regular(f"{path}/{name}") as file:
        return file.read(LARGEST_NOTE + 1)
    return None


def write_notes(path: str, changes: Mapping[str, Change]) -> dict[str, OSError]:
    """Returns the failures. A file that the program has changed meanwhile is one. Waits for the disk."""
    failures = {}
    for name in sorted(changes, key=lambda name: name != INDEX):  # The program may be about to load that.
        try:
            _write_note(path, name, *changes[name])
        except OSError as error:
            failures[name] = error
    for folder in {os.path.dirname(f"{path}/{name}") for name in changes.keys() - failures.keys()}:
        with real_folder(folder) as parent, closing(readable(parent)) as fd:
            os.fsync(fd)
    return failures


def _write_note(path: str, name: str, old: bytes | None, new: bytes | None) -> None:
    def expect_old() -> None:
        if read_note(path, name) != old:
            raise Outdated(name)

    if new is None:
        with real_folder(os.path.dirname(f"{path}/{name}")) as parent:
            expect_old()
            os.unlink(os.path.basename(name), dir_fd=parent)
        return
    with replacing(f"{path}/{name}") as file:
        file.write(new)
        file.flush()
        os.fsync(file)
        expect_old()
