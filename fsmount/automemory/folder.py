"""Reading and writing a program's folder of notes. All here may block, and no link is followed."""

import contextlib
import os
import stat
from collections.abc import Collection, Mapping
from typing import IO

from backends.anchor import closing, readable
from backends.staging import LATE_WRITERS_SECONDS, exclude_writers
from fsmount.programs.transcripts import open_regular, real_folder, replacing
from policy.edits import Outdated
from policy.names import join
from policy.notes.auto_memory import INDEX, LARGEST_NOTE, base_of, reconciled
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


def read_note(path: str, name: str, size: int = LARGEST_NOTE + 1) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), open_regular(f"{path}/{name}") as file:
        return file.read(size)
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
    """What the program writes into the old file just then is carried over."""
    late = _replace(f"{path}/{name}", old, new)
    while old is not None and late != old:
        with contextlib.suppress(Outdated):
            now = read_note(path, name, -1)
            _write_note(path, name, now, reconciled(base_of(old), now, late))
            return


def _replace(file: str, old: bytes | None, new: bytes | None) -> bytes | None:
    """Returns what the old file holds once its writers have closed it."""
    folder, name = os.path.split(file)
    with contextlib.ExitStack() as stack:

        def hold_old() -> IO[bytes] | None:
            held = None
            with contextlib.suppress(FileNotFoundError):
                held = stack.enter_context(open_regular(file))
            if (held and held.read()) != old:
                raise Outdated(name)
            return held

        if new is None:
            with real_folder(folder) as parent:
                held = hold_old()
                os.unlink(name, dir_fd=parent)
        else:
            with replacing(file) as draft:
                draft.write(new)
                draft.flush()
                os.fsync(draft)
                held = hold_old()
        if held is None or old is None:
            return None
        is_closed = exclude_writers(held.fileno(), LATE_WRITERS_SECONDS)
        late = os.pread(held.fileno(), os.fstat(held.fileno()).st_size, 0)
        return late if is_closed or late.startswith(old) else old  # Half a rewrite would delete lines.
