"""Scratchpad folders, the records of runs, and deletion.

A run's record is in its scratchpad. A copy in our state, the ledger, covers runs that have no
scratchpad and remembers expired ones, so that an id is not reused while history still names it.
"""

import errno

from backends.anchor import failure
from backends.invocations import Invocations
from backends.purging import condemn, condemned_in, purge
from backends.run_links import RunLinks
from backends.store import Store
from policy.callers import Run
from policy.names import RECORD_FILE, STATE_FOLDER, name_fault
from policy.runs.expiry import LARGEST_RECORD, Record, format_record, parse_record

_TOP = "scratchpads"
_LEDGER = f"{STATE_FOLDER}/runs"


class Scratchpads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._anchor = store.anchor
        self.invocations = Invocations(store)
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
        self.invocations.drop(run)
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
        return condemn(self._anchor, run.scratch_address)

    def condemned(self) -> list[str]:
        """Includes what an interrupted sweep left behind."""
        return [path for name in self.missions() for path in condemned_in(self._anchor, f"{_TOP}/{name}")]

    def purge(self, condemned: str) -> None:
        purge(self._anchor, condemned, self._count_one)

    def _count_one(self) -> None:
        self.deleted += 1


def _valid(names: list[str], suffix: str = "") -> list[str]:
    return [name for name in names if name.endswith(suffix) and not name_fault(name.removesuffix(suffix))]
