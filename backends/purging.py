"""Deleting a tree that an agent has written: `condemn` hides it in one step, and `purge` empties it."""

import itertools
import os
import stat
from collections.abc import Callable

from backends.anchor import Anchor, closing, open_file, path_of, readable, rename

# No run's or mission's name starts with a dot, so a folder of this name is already gone from the mount.
_CONDEMNED = ".slotfs-deleting-"


def condemn(anchor: Anchor, path: str) -> str:
    """Hide a folder by renaming it. Returns its new path, for `purge`."""
    parent, _, name = path.rpartition("/")
    new_name = _CONDEMNED + os.urandom(8).hex()
    with anchor.folder(parent) as folder:
        rename(folder, name, folder, new_name)
    anchor.forget()
    return f"{parent}/{new_name}"


def condemned_in(anchor: Anchor, folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in anchor.subfolders(folder) if name.startswith(_CONDEMNED)]


def purge(anchor: Anchor, condemned: str, progress: Callable[[], None]) -> None:
    """Delete a condemned folder. Blocks; deletes all it can, then raises the first error."""
    parent_path, _, name = condemned.rpartition("/")
    with anchor.folder(parent_path) as parent:
        with closing(_enter(parent, name)) as top:
            _empty(top, progress)
        os.rmdir(name, dir_fd=parent)


def _enter(parent: int, name: str) -> int:
    """Open a folder for emptying, even one that a tool made read-only, as Go does its module cache."""
    with closing(open_file(parent, name, os.O_PATH | os.O_DIRECTORY)) as held:
        if ~os.fstat(held).st_mode & stat.S_IRWXU:
            os.chmod(path_of(held), stat.S_IRWXU)
        return readable(held)


def _empty(top: int, progress: Callable[[], None]) -> None:
    """Delete all that is in `top`. Each subfolder is first moved up to `top`, so depth costs neither stack
    nor descriptors, and a mount point, which cannot be moved, is never entered."""
    errors: list[OSError] = []
    hoisted: list[str] = []
    batch, serial = os.urandom(8).hex(), itertools.count()

    def clear(folder: int) -> None:
        for name in os.listdir(folder):
            progress()
            try:
                try:
                    os.unlink(name, dir_fd=folder)
                except IsADirectoryError:
                    new = f"{batch}-{next(serial)}"
                    try:
                        rename(folder, name, top, new)
                    except PermissionError:
                        os.close(_enter(folder, name))
                        rename(folder, name, top, new)
                    hoisted.append(new)
            except OSError as error:
                errors.append(error)

    clear(top)
    while hoisted:
        try:
            with closing(_enter(top, name := hoisted.pop())) as folder:
                clear(folder)
            os.rmdir(name, dir_fd=top)
        except OSError as error:
            errors.append(error)
    if errors:
        raise errors[0]
