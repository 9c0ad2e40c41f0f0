"""Scratchpad folders, each with its copy of Squadron's record, and their deletion."""

import errno

from backends.anchor import failure
from backends.purging import condemn, condemned_in, purge
from backends.store import Store
from fsmount.runs.links import RunLinks
from fsmount.runs.records import RunRecords
from policy.callers import Run
from policy.names import RECORD_FILE, name_fault
from policy.runs.expiry import LARGEST_RECORD, Record, format_record, parse_record

_TOP = "scratchpads"
_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)
"""Errors that say nothing about the file."""


class Scratchpads:
    def __init__(self, store: Store) -> None:
        self._anchor = store.anchor
        self.records = RunRecords(store)
        self.links = RunLinks(store)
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
        planted = (Run(mission, name) for mission in self.missions())
        return sorted({*self.records.with_id(name), *filter(self.exists, planted)})

    def record(self, run: Run) -> Record | None:
        """The record in the scratchpad, if it has a readable one."""
        try:
            return parse_record(self._anchor.read(run.scratch_address, RECORD_FILE, LARGEST_RECORD))
        except OSError as error:
            if error.errno in _PASSING:
                raise
            return None

    def create(self, run: Run, record: Record) -> None:
        """An existing scratchpad keeps its files and its record."""
        self._anchor.write_new(run.scratch_address, RECORD_FILE, format_record(run, record))

    def remove_empty(self, run: Run) -> None:
        if set(self._anchor.names(run.scratch_address)) - {RECORD_FILE}:
            raise failure(errno.ENOTEMPTY)
        self.purge(self.condemn(run))

    def condemn(self, run: Run) -> str:
        """Take a scratchpad out of the tree in one step. Returns where it went, for `purge`."""
        return condemn(self._anchor, run.scratch_address)

    def condemned(self) -> list[str]:
        """Includes what an interrupted sweep left behind."""
        return [path for name in self.missions() for path in condemned_in(self._anchor, f"{_TOP}/{name}")]

    def purge(self, condemned: str) -> None:
        purge(self._anchor, condemned, self._count_one)

    def _count_one(self) -> None:
        self.deleted += 1


def _valid(names: list[str]) -> list[str]:
    return [name for name in names if not name_fault(name)]
