"""Scratchpad folders, each with its copy of Squadron's record."""

import errno

from backends.anchor import failure
from backends.purging import condemn, purge
from backends.store import Store
from backends.unreadable import suppress_unreadable
from fsmount.runs.records import RunRecords
from policy.addresses import SCRATCHPADS
from policy.callers import Run
from policy.names import RECORD_FILE, name_fault
from policy.runs.expiry import LARGEST_RECORD, Record, format_record, parse_record


class Scratchpads:
    def __init__(self, store: Store) -> None:
        self._anchor = store.anchor
        self.records = RunRecords(store)

    def missions(self) -> list[str]:
        return _valid(self._anchor.subfolders(SCRATCHPADS))

    def ids(self, mission: str) -> list[str]:
        return _valid(self._anchor.subfolders(f"{SCRATCHPADS}/{mission}"))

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
        with suppress_unreadable():
            return parse_record(self._anchor.read(run.scratch_address, RECORD_FILE, LARGEST_RECORD))
        return None

    def create(self, run: Run, record: Record) -> None:
        """An existing scratchpad keeps its files and its record."""
        self._anchor.write_new(run.scratch_address, RECORD_FILE, format_record(run, record))

    def remove_empty(self, run: Run) -> None:
        if set(self._anchor.names(run.scratch_address)) - {RECORD_FILE}:
            raise failure(errno.ENOTEMPTY)
        purge(self._anchor, condemn(self._anchor, run.scratch_address), lambda: None)


def _valid(names: list[str]) -> list[str]:
    return [name for name in names if not name_fault(name)]
