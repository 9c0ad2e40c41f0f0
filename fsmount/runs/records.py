"""One record of each run, in the store's state.

It covers runs that have no scratchpad and outlives those that expire, so that an id is not reused while
history still names it. A link in `live/` leads from each process that holds a run to its record.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from backends.resources import RunOutline
from backends.store import Store
from policy.callers import Author, Run
from policy.names import name_fault
from policy.runs.expiry import Record, format_record, parse_record

Draft = Sequence[str]
"""The name of a slot, and the plain folder that a clean-up has in its place."""


class Holder(NamedTuple):
    """A process that, with its descendants, acts for a run."""

    role: str
    birth: str | None
    reaches_config: bool = False
    conversation: str | None = None
    """Only for an agent program that a hook has reported. One process may have several conversations."""
    draft: Draft | None = None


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
    told: Sequence[Any] | None = None
    """Only for a run with a conversation."""
    holders: Mapping[int, Holder] = {}
    """By process id."""
    is_conversation: bool = False
    """Whether a hook or `agent` has started it."""


class RunRecords:
    def __init__(self, store: Store) -> None:
        self._store, self._state = store, store.state

    def get(self, run: Run) -> RunRecord:
        """Empty for a run that has left none."""
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            fields = json.loads(data := (self._state / f"runs/{run}.json").read_bytes())
            fields["holders"] = {int(pid): Holder(*one) for pid, one in fields.get("holders", {}).items()}
            return RunRecord(parse_record(data), **{n: fields[n] for n in RunRecord._fields if n in fields})
        return RunRecord()

    def outline(self, run: Run) -> RunOutline:
        own = self.get(run)
        return own.lifetime.started if own.lifetime else None, own.program, own.ended, own.exit_status

    def update(self, run: Run, **changed: Any) -> None:
        fields = (record := self.get(run)._replace(**changed))._asdict()
        if lifetime := fields.pop("lifetime"):
            fields |= json.loads(format_record(run, lifetime))
        if lifetime or record.holders:
            self._store.save(f"runs/{run}.json", json.dumps(fields))
        else:
            self.drop(run)

    def drop(self, run: Run) -> None:
        (self._state / f"runs/{run}.json").unlink(missing_ok=True)

    def missions(self) -> list[str]:
        return [folder.name for folder in self._state.glob("runs/*")]

    def all(self) -> list[Run]:
        runs = (Run(file.parent.name, file.stem) for file in self._state.glob("runs/*/*.json"))
        return [run for run in runs if not name_fault(run.id)]

    def hold(self, run: Run, pid: int, holder: Holder, **changed: Any) -> None:
        self.update(run, holders={**self.get(run).holders, pid: holder}, **changed)
        (link := self._link(pid, run, holder)).parent.mkdir(0o700, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(f"../runs/{run}.json")

    def _link(self, pid: int, run: Run, holder: Holder) -> Path:
        return self._state / "live" / (f"{pid}.{run.id}" if holder.conversation else str(pid))

    def release(self, run: Run, pid: int, holder: Holder, **changed: Any) -> None:
        self._link(pid, run, holder).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # A full disk must not keep a run from ending.
            self.update(run, holders={p: h for p, h in self.get(run).holders.items() if p != pid}, **changed)

    def held(self) -> Iterator[tuple[int, Run, Holder]]:
        """The holders that were written down, alive or not. The caller holds the store's `daemon` lock."""
        self._migrate()
        for link in sorted(self._state.glob("live/*"), key=lambda link: link.lstat().st_mtime_ns):
            run = Run(*os.readlink(link).removesuffix(".json").split("/")[-2:])
            pid, _, of_conversation = link.name.partition(".")
            yield (
                int(pid),
                run,
                self.get(run).holders.get(int(pid), Holder("agent", None, False, of_conversation)),
            )

    def _migrate(self) -> None:
        """Releases 0.1 and 0.2 kept a run's holder, and 0.2 its latest program, in files of their own."""
        for file in list(self._state.glob("invocations/*/*.json")):
            with contextlib.suppress(ValueError, TypeError):
                self.update(Run(file.parent.name, file.stem), **json.loads(file.read_bytes()))
        shutil.rmtree(self._state / "invocations", ignore_errors=True)
        for file in (file for file in list(self._state.glob("live/*")) if not file.is_symlink()):
            with contextlib.suppress(ValueError, TypeError):
                author, *holder = json.loads(file.read_bytes())
                if run := Author(*author).as_run:
                    self.hold(run, int(file.stem), Holder(author[0], *holder))
            file.unlink()
