"""Starting runs, and knowing which are alive."""

import contextlib
import json
import secrets
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import trio

from backends import syscalls
from backends.anchor import closing
from backends.history import queries
from backends.history.database import History
from backends.run_links import LINKS_FOLDER
from backends.scratchpads import Scratchpads
from backends.store import Store
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.host import clock
from fsmount.host.callers import Identifier
from fsmount.host.processes import birth_of
from policy.callers import Author, Run
from policy.errors import SlotfsError
from policy.names import DEFAULT_MISSION
from policy.runs.expiry import Record
from policy.runs.ids import ID_ALPHABET, ID_LENGTH, choose_run, id_is_free, refuse_expired, split_run_name


class Holder(NamedTuple):
    """A process that, with its descendants, acts as `author`."""

    author: Author
    birth: str | None
    reaches_config: bool = False


def new_id() -> str:
    return "".join(secrets.choice(ID_ALPHABET) for _ in range(ID_LENGTH))


def links_folder(store: Store, run: str) -> str:
    """Where `run --no-sandbox` keeps the links of `<mission>/<id>`. Always the same, so saved paths last."""
    return f"{store.home}/{LINKS_FOLDER}/{run}"


class Runs:
    def __init__(
        self,
        store: Store,
        scratchpads: Scratchpads,
        history: History,
        config: ConfigWatch,
        identifier: Identifier,
        spawn: Callable[..., None],
    ) -> None:
        self._store = store
        self._scratchpads = scratchpads
        self._config = config
        self._identifier = identifier
        self._spawn = spawn
        self._history = history
        self.when_ended: Callable[[Run], None] = lambda run: None
        self._holders: dict[int, Holder] = {}
        self._changes = 0
        self._last_ended: dict[Run, float] = {}

    def named(self, mission: str | None, name: str, default_mission: str = DEFAULT_MISSION) -> Run:
        """The known run of this name, or the one that it would start."""
        mission, run_id = split_run_name(name, mission)
        return choose_run(self._known(run_id), mission) or Run(mission or default_mission, run_id)

    async def author_of(self, name: str) -> Author:
        """`name` is `RUN` or `MISSION/RUN`, of an agent's run or of an undo or restore."""
        mission, run_id = split_run_name(name)
        authors = await self._history.read(lambda db: queries.authors_of_run(db, run_id))
        known = {*self._scratchpads.with_id(run_id), *filter(None, (author.as_run for author in authors))}
        if run := choose_run(sorted(known), mission):
            return Author("agent", *run)
        if not authors:
            raise SlotfsError(f"There is no run `{name}`. `slotfs runs` and `slotfs log` show their ids.")
        return authors[0]

    def note_ended(self, runs: Iterable[Run]) -> None:
        self._last_ended |= dict.fromkeys(runs, time.monotonic())

    def take_ended(self, seconds: float) -> set[Run]:
        """The runs that ended more than `seconds` ago. Each is given once."""
        long_ago = time.monotonic() - seconds
        over = {run for run, ended in self._last_ended.items() if ended < long_ago} - self.live
        for run in over:
            del self._last_ended[run]
        return over

    def _known(self, run_id: str) -> list[Run]:
        now = clock.now().earliest
        return [run for run in self._scratchpads.with_id(run_id) if not self._is_forgotten(run, now)]

    def start(self, mission: str, name: str | None) -> tuple[Run, Record | None]:
        """Start a run, or resume the one of this name. Its record is None if that is damaged."""
        config, now = self._config.current, clock.now().earliest
        run = self.named(mission, new_id() if name is None else name)
        known = run in self._known(run.id)
        has_scratchpad = config.mission(run.mission).has_scratchpad
        record = (self.record(run) if known else None) or Record(clock.now().latest)
        refuse_expired(run, record, now)
        self._scratchpads.enter_in_ledger(run, record)
        if has_scratchpad:
            self._scratchpads.create(run, record)
        return run, self._scratchpads.record(run) if has_scratchpad else record

    def start_scratchpad(self, run: Run) -> None:
        self.start(run.mission, run.id)

    def record(self, run: Run) -> Record | None:
        return self._scratchpads.record(run) or self._scratchpads.ledger_record(run)

    def _is_forgotten(self, run: Run, now: float) -> bool:
        record = None if self._scratchpads.exists(run) else self._scratchpads.ledger_record(run)
        return record is not None and id_is_free(record, self._config.current.longest_history, now)

    @property
    def live(self) -> set[Run]:
        return {run for holder in self._holders.values() if (run := holder.author.as_run)}

    def is_live(self, run: Run) -> bool:
        return run in self.live

    def acting_as(self, pid: int) -> Author | None:
        return self._holders[pid].author if pid in self._holders else None

    def hold(self, pid: int, author: Author, *, reaches_config: bool = False) -> None:
        """Until `pid` exits. It is written down, so that after a crash its agents do not become the owner."""
        holder = Holder(author, birth_of(pid), reaches_config)
        if reaches_config:
            self._config.admission.close(self._config.present)
        self._store.save(f"live/{pid}.json", json.dumps(holder))
        self._adopt(pid, holder)

    def adopt_survivors(self) -> None:
        for pid, holder in surviving_holders(self._store).items():
            self._adopt(pid, holder)
        self._update()

    def _adopt(self, pid: int, holder: Holder) -> None:
        self._holders[pid] = holder
        self._update()
        self._spawn(self._release_at_exit, pid, holder)

    async def _release_at_exit(self, pid: int, holder: Holder) -> None:
        with contextlib.suppress(ProcessLookupError), closing(syscalls.pidfd_open(pid)) as process:
            if birth_of(pid) == holder.birth:
                await trio.lowlevel.wait_readable(process)
        if self._holders.get(pid) is holder:
            self.release(pid)

    def release(self, pid: int, exit_status: int | None = None) -> None:
        if holder := self._holders.pop(pid, None):
            if run := holder.author.as_run:
                if holder.author.role == "agent":
                    invocations = self._scratchpads.invocations
                    ending = invocations.get(run)._replace(ended=clock.now().latest, exit_status=exit_status)
                    invocations.save(run, ending)
                self.note_ended([run])
                self.when_ended(run)
            self._update()
            (self._store.state / f"live/{pid}.json").unlink(missing_ok=True)

    def _update(self) -> None:
        self._identifier.set_authors({pid: holder.author for pid, holder in self._holders.items()})
        self._changes += 1
        if self._config.admission.is_closed and not any(h.reaches_config for h in self._holders.values()):
            self._spawn(self._reopen_config, self._changes)

    async def _reopen_config(self, changes: int) -> None:
        present = await self._config.find()
        if changes == self._changes:  # Or a run has started meanwhile.
            self._config.admission.reopen(present)


def surviving_holders(store: Store) -> dict[int, Holder]:
    """Those that an earlier daemon wrote down and that are still alive."""
    holders = {}
    for path in store.state.glob("live/*.json"):
        with contextlib.suppress(ValueError, TypeError):
            author, birth, reaches_config = json.loads(path.read_bytes())
            if birth is not None and birth_of(int(path.stem)) == birth:
                holders[int(path.stem)] = Holder(Author(*author), birth, reaches_config)
                continue
        path.unlink()
    return holders
