"""One record of each run, and of the processes that hold the live ones, in the state database.

A record outlives the run's scratchpad, so that an id is not reused while history still names it.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from backends.resources import RunOutline
from backends.store import Store
from policy.callers import Run
from policy.runs.expiry import Record
from policy.runs.ids import id_is_free

Draft = Sequence[str]
"""The name of a slot, and the plain folder that a clean-up has in its place."""


class Start(NamedTuple):
    """What a conversation's first hook says."""

    program: str
    conversation: str
    folder: str
    host: str | None = None
    """Another program that has run the hooks of that one."""


class Holder(NamedTuple):
    """A process that, with its descendants, acts for a run."""

    role: str
    birth: str | None
    reaches_config: bool = False
    conversation: str | None = None
    """Only for an agent program that a hook has reported. One process may have several conversations."""
    draft: Draft | None = None
    start: Sequence[Any] | None = None
    """The `Start` of a conversation whose project is not known yet."""


class RunRecord(NamedTuple):
    lifetime: Record | None = None
    """None for a clean-up, which is a run only while it lasts."""
    program: str | None = None
    """The latest, without its arguments, which may hold secrets."""
    folder: str | None = None
    ended: float | None = None
    exit_status: int | None = None
    conversations: Sequence[str] = ()
    """The programs' ids of those that it has had."""
    told: Any = None
    """Only for a run with a conversation."""
    is_conversation: bool = False
    """Whether a hook or `agent` has started it."""
    is_read_only: bool = False
    """As of its latest start."""
    last_live: float = 0
    """When a process of it last ended, or it was last started or resumed."""

    def is_forgotten(self, history_keep: float, now: float) -> bool:
        return self.lifetime is not None and id_is_free(self.lifetime, self.last_live, history_keep, now)


class RunRecords:
    def __init__(self, store: Store) -> None:
        self._db = store.db

    def get(self, run: Run) -> RunRecord:
        """Empty for a run that has left none."""
        rows = self._db.query("SELECT record FROM runs WHERE mission = ? AND id = ?", *run)
        return _parsed(rows[0][0]) if rows else RunRecord()

    def outline(self, run: Run) -> RunOutline:
        own = self.get(run)
        return own.lifetime.started if own.lifetime else None, own.program, own.ended, own.exit_status

    def update(self, run: Run, **changed: Any) -> None:
        if (record := self.get(run)._replace(**changed)).lifetime:
            fields = json.dumps(record._asdict())
            self._db.query(
                "REPLACE INTO runs (mission, id, started, record) VALUES (?, ?, ?, ?)",
                *run,
                record.lifetime.started,
                fields,
            )

    def drop(self, run: Run) -> None:
        self._db.query("DELETE FROM runs WHERE mission = ? AND id = ?", *run)

    def all(self) -> list[Run]:
        return [Run(*row) for row in self._db.query("SELECT mission, id FROM runs")]

    def with_id(self, name: str) -> list[Run]:
        return [Run(*row) for row in self._db.query("SELECT mission, id FROM runs WHERE id = ?", name)]

    def started_before(self, time: float) -> list[Run]:
        return [Run(*row) for row in self._db.query("SELECT mission, id FROM runs WHERE started < ?", time)]

    def of_mission(self, mission: str) -> dict[Run, RunRecord]:
        """The earliest comes first."""
        rows = self._db.query("SELECT id, record FROM runs WHERE mission = ? ORDER BY started", mission)
        return {Run(mission, name): _parsed(record) for name, record in rows}

    def hold(self, run: Run, pid: int, holder: Holder) -> None:
        self._db.query(
            "REPLACE INTO holders (mission, id, pid, holder) VALUES (?, ?, ?, ?)",
            *run,
            pid,
            json.dumps(holder),
        )

    def release(self, run: Run, pid: int, **changed: Any) -> None:
        with contextlib.suppress(OSError), self._db.transaction():  # A full disk must not keep a run live.
            self._db.query("DELETE FROM holders WHERE mission = ? AND id = ? AND pid = ?", *run, pid)
            self.update(run, **changed)

    def held(self) -> Iterator[tuple[int, Run, Holder]]:
        """The holders that were written down, alive or not. The latest comes last."""
        for pid, *run, holder in self._db.query(
            "SELECT pid, mission, id, holder FROM holders ORDER BY rowid"
        ):
            yield pid, Run(*run), Holder(*json.loads(holder))


def _parsed(text: str) -> RunRecord:
    fields = json.loads(text)
    return RunRecord(**fields | {"lifetime": Record(*fields["lifetime"])})
