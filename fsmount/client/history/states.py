"""What is at a path in the mount, and putting something else there."""

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from fsmount.client.paths import Place
from fsmount.client.promote import staging_name
from fsmount.client.slots import explain
from policy.errors import SlotfsError
from policy.versions import Kind


class State(NamedTuple):
    kind: Kind
    mode: int
    data: bytes | None = None
    """A file's content or a link's target. None for a folder, and for content that history does not keep."""

    @property
    def is_known(self) -> bool:
        return self.data is not None or self.kind is Kind.FOLDER


class Change(NamedTuple):
    place: Place
    old: State | None
    new: State | None


def read_state(place: Place, largest: int) -> State | None:
    try:
        found = os.lstat(place.real)
    except (FileNotFoundError, NotADirectoryError):
        return None
    mode = stat.S_IMODE(found.st_mode)
    if stat.S_ISDIR(found.st_mode):
        return State(Kind.FOLDER, mode)
    kind = Kind.LINK if stat.S_ISLNK(found.st_mode) else Kind.FILE
    with contextlib.suppress(PermissionError):
        if kind is Kind.LINK:
            return State(kind, mode, os.fsencode(os.readlink(place.real)))
        if stat.S_ISREG(found.st_mode) and found.st_size <= largest:
            with open(place.real, "rb") as file:
                return State(kind, mode, file.read())
    return State(kind, mode)


def in_working_order(changes: Sequence[Change]) -> list[Change]:
    """Removals from the bottom up, and then the rest from the top down."""
    ordered = sorted(changes, key=lambda change: change.place.real.split("/"))
    return [change for change in ordered[::-1] if not change.new] + [
        change for change in ordered if change.new
    ]


def apply(change: Change, largest: int) -> None:
    """Raises SlotfsError, with the reason alone, and then the path is as it was."""
    place, old, new = change
    staging = os.path.join(os.path.dirname(place.real), staging_name())
    was_folder, will_be_folder = (state is not None and state.kind is Kind.FOLDER for state in (old, new))
    try:
        if new is not None and not will_be_folder:
            _stage(staging, new)
        if read_state(place, largest) != old and not (will_be_folder and os.path.isdir(place.real)):
            raise SlotfsError("it has just been changed; try again")
        if old is not None and (new is None or was_folder != will_be_folder):
            (os.rmdir if was_folder else os.unlink)(place.real)
        if new is not None and will_be_folder:
            os.makedirs(place.real, exist_ok=True)
            os.chmod(place.real, new.mode | stat.S_IRWXU)  # Its files may be about to follow.
        elif new is not None:
            os.rename(staging, place.real)
    except OSError as error:
        raise SlotfsError(explain(error, place.folder).rstrip(".")) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(staging)


def _stage(path: str, state: State) -> None:
    assert state.data is not None
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if state.kind is Kind.LINK:
        os.symlink(state.data, path)
        return
    with open(path, "xb") as file:
        os.chmod(file.fileno(), state.mode)
        file.write(state.data)
        file.flush()
        os.fsync(file.fileno())
