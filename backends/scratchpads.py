"""Scratchpad folders, the records of runs, and deletion.

A run's record is in its scratchpad. A copy in our state, the ledger, covers runs that have no
scratchpad and remembers expired ones, so that an id is not reused while history still names it.
"""

import errno
import itertools
import os
import secrets
import stat
from collections.abc import Callable

from backends.anchor import closing, open_file, path_of, readable, rename
from backends.interface import failure
from backends.store import Store
from policy.callers import Run
from policy.expiry import LARGEST_RECORD, Record, format_record, parse_record
from policy.names import RECORD_FILE, STATE_FOLDER, name_fault

_TOP = "scratchpads"
_LEDGER = f"{STATE_FOLDER}/runs"
# No run's id starts with a dot, so a folder of this name is already gone from the mount.
_CONDEMNED = ".slotfs-deleting-"


class Scratchpads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._anchor = store.anchor
        self.deleted = 0
        """How many entries `purge` has dealt with, ever. For showing progress."""

    def missions(self) -> list[str]:
        return _valid(self._anchor.subfolders(_TOP))

    def ids(self, mission: str) -> list[str]:
        return _valid(self._anchor.subfolders(f"{_TOP}/{mission}"))

    def all(self) -> list[Run]:
        return [Run(mission, name) for mission in self.missions() for name in self.ids(mission)]

    def exists(self, run: Run) -> bool:
        try:
            with self._anchor.folder(run.scratch_address):
                return True
        except (FileNotFoundError, NotADirectoryError):
            return False

    def with_id(self, name: str) -> list[Run]:
        """Every known run of this id. Only a store that another tool filled has more than one."""
        runs = (Run(mission, name) for mission in {*self.missions(), *self._anchor.subfolders(_LEDGER)})
        return sorted(run for run in runs if self.exists(run) or self.ledger_record(run))

    def record(self, run: Run) -> Record | None:
        """The record in the scratchpad, if it has a readable one."""
        return self._read(run.scratch_address, RECORD_FILE)

    def ledger_record(self, run: Run) -> Record | None:
        return self._read(f"{_LEDGER}/{run.mission}", f"{run.id}.json")

    def _read(self, folder: str, name: str) -> Record | None:
        try:
            return parse_record(self._anchor.read(folder, name, LARGEST_RECORD))
        except OSError:
            return None

    def ledger(self) -> list[Run]:
        return [
            Run(mission, name.removesuffix(".json"))
            for mission in self._anchor.subfolders(_LEDGER)
            for name in _valid(self._anchor.names(f"{_LEDGER}/{mission}"), ".json")
        ]

    def enter_in_ledger(self, run: Run, record: Record) -> None:
        self._store.save(f"runs/{run}.json", format_record(run, record))

    def drop_from_ledger(self, run: Run) -> None:
        (self._store.state / f"runs/{run}.json").unlink(missing_ok=True)

    def create(self, run: Run, record: Record) -> None:
        """An existing scratchpad keeps its files and its record."""
        self._anchor.write_new(run.scratch_address, RECORD_FILE, format_record(run, record))

    def remove_empty(self, run: Run) -> None:
        if set(self._anchor.names(run.scratch_address)) - {RECORD_FILE}:
            raise failure(errno.ENOTEMPTY)
        self.purge(self.condemn(run))

    def condemn(self, run: Run) -> str:
        """Take a scratchpad out of the tree in one step. Returns where it went, for `purge`."""
        name = _CONDEMNED + secrets.token_hex(8)
        with self._anchor.folder(f"{_TOP}/{run.mission}") as folder:
            rename(folder, run.id, folder, name)
        self._anchor.forget()
        return f"{_TOP}/{run.mission}/{name}"

    def condemned(self) -> list[str]:
        """Includes what an interrupted sweep left behind."""
        return [
            f"{_TOP}/{mission}/{name}"
            for mission in self.missions()
            for name in self._anchor.subfolders(f"{_TOP}/{mission}")
            if name.startswith(_CONDEMNED)
        ]

    def purge(self, condemned: str) -> None:
        """Delete a condemned folder. Blocks; deletes all it can, then raises the first error."""
        parent_path, _, name = condemned.rpartition("/")
        with self._anchor.folder(parent_path) as parent:
            with closing(_enter(parent, name)) as top:
                _empty(top, self._count_one)
            os.rmdir(name, dir_fd=parent)

    def _count_one(self) -> None:
        self.deleted += 1


def _valid(names: list[str], suffix: str = "") -> list[str]:
    return [name for name in names if name.endswith(suffix) and not name_fault(name.removesuffix(suffix))]


def _enter(parent: int, name: str) -> int:
    """Open a folder for emptying, even one that a tool made read-only, as Go does its module cache."""
    with closing(open_file(parent, name, os.O_PATH | os.O_DIRECTORY)) as held:
        if ~os.fstat(held).st_mode & stat.S_IRWXU:
            os.chmod(path_of(held), stat.S_IRWXU)
        return readable(held)


def _empty(top: int, progress: Callable[[], None]) -> None:
    """Each subfolder is first moved up to `top`. So depth costs neither stack nor descriptors, and a
    mount point, which cannot be moved, is never entered."""
    errors: list[OSError] = []
    hoisted: list[str] = []
    batch, serial = secrets.token_hex(8), itertools.count()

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
