"""Starting runs, and knowing which are alive."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator

import trio

from backends import syscalls
from backends.anchor import closing
from backends.background import spawn
from backends.unreadable import is_transient
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.host import clock
from fsmount.host.callers import Identifier
from fsmount.host.processes import birth_of
from fsmount.runs.records import Draft, Holder, RunRecords, Start
from fsmount.runs.scratchpads import Scratchpads
from policy.callers import Author, Run
from policy.names import NO_MISSION
from policy.runs.expiry import Record, is_in_recent_use
from policy.runs.ids import choose_run, refuse_expired, split_run_name
from policy.units import DAY

_UNKNOWN = Run(NO_MISSION, "unknown")


class Runs:
    def __init__(self, scratchpads: Scratchpads, config: ConfigWatch, identifier: Identifier) -> None:
        self.scratchpads, self.records = scratchpads, scratchpads.records
        self._config = config
        self._identifier = identifier
        self.when_ended: list[Callable[[Run], None]] = []
        self.closing_words: list[Callable[[Run], Awaitable[list[str]]]] = []
        """What features have to tell the user at a run's end."""
        self._holders: dict[tuple[int, Run], Holder] = {}
        """Of a process's conversations, the latest to have had a prompt comes last."""
        self._at_work: set[int] = set()
        """The processes whose latest conversation has announced a tool call."""
        self._changes = 0

    def named(self, mission: str | None, name: str) -> Run | None:
        """The known run of this name, or the one that it would start. None if that has no mission yet."""
        mission, run_id = split_run_name(name, mission)
        return choose_run(self._known(run_id), mission) or (Run(mission, run_id) if mission else None)

    def _known(self, run_id: str) -> list[Run]:
        now = clock.now().earliest
        return [run for run in self.scratchpads.with_id(run_id) if not self._is_forgotten(run, now)]

    def start(self, mission: str, name: str) -> tuple[Run, Record | None]:
        """Start a run, or resume the one of this name. Its record is None if that is damaged."""
        config, now = self._config.current, clock.now().earliest
        run = self.named(mission, name)
        assert run
        known = run in self._known(run.id)
        has_scratchpad = config.mission(run.mission).has_scratchpad
        record = (self.record(run) if known else None) or Record(clock.now().latest)
        if not self.is_spared(run):
            refuse_expired(run, record, now)
        self.records.update(run, lifetime=record)
        if has_scratchpad:
            self.scratchpads.create(run, record)
        return run, self.scratchpads.record(run) if has_scratchpad else record

    def record(self, run: Run) -> Record | None:
        return self.scratchpads.record(run) or self.records.get(run).lifetime

    def is_spared(self, run: Run) -> bool:
        return self.is_live(run) or is_in_recent_use(self.records.get(run).last_live, clock.now().earliest)

    def has_expired(self, run: Run) -> bool:
        record = self.record(run)
        return bool(record and record.has_expired(clock.now().earliest)) and not self.is_spared(run)

    def _is_forgotten(self, run: Run, now: float) -> bool:
        is_old = self.records.get(run).is_forgotten(self._config.current.longest_history, now)
        return is_old and not (self.is_live(run) or self.scratchpads.exists(run))

    @property
    def live(self) -> set[Run]:
        return {run for _, run in self._holders if run.mission != NO_MISSION}

    def is_live(self, run: Run) -> bool:
        return run in self.live

    def is_long_over(self, run: Run) -> bool:
        """A run that is resumed within a day is still held to what it read."""
        record = self.records.get(run)
        ended = record.ended or (record.lifetime and record.lifetime.expires) or 0
        return not self.is_live(run) and ended < clock.now().earliest - DAY

    def draft_of(self, run: Run | None) -> Draft | None:
        return next((holder.draft for (_, one), holder in self._holders.items() if one == run), None)

    def is_conversation(self, run: Run | None) -> bool:
        """Whether it is live, and was started by a hook."""
        held = (holder for (_, one), holder in self._holders.items() if one == run)
        return run == _UNKNOWN or any(holder.conversation for holder in held)

    def waiting(self, run: Run) -> list[tuple[int, Start]]:
        """The processes of a conversation whose project is not known yet."""
        held = self._holders.items()
        return [(pid, Start(*holder.start)) for (pid, one), holder in held if one == run and holder.start]

    def hold(
        self,
        pid: int,
        run: Run,
        role: str,
        *,
        reaches_config: bool = False,
        conversation: str | None = None,
        draft: Draft | None = None,
        start: Start | None = None,
        is_at_work: bool = False,
    ) -> None:
        """Until `pid` exits. It is written down, so that after a crash its agents do not become the owner."""
        was_at_work = pid in self._at_work
        self._at_work = self._at_work | {pid} if is_at_work else self._at_work - {pid}
        is_latest = [one for held, one in self._holders if held == pid][-1:] == [run]
        if conversation and is_latest and was_at_work == is_at_work:
            return
        if not conversation:
            self.release(pid)
        holder = Holder(role, birth_of(pid), reaches_config, conversation, draft, start)
        if reaches_config:
            self._config.admission.close(self._config.present)
        self.records.hold(run, pid, holder)
        self._adopt(pid, run, holder)

    async def adopt_survivors(self) -> None:
        for pid, run, holder in surviving_holders(self.records):
            self._adopt(pid, run, holder)
        self._update()

    def _adopt(self, pid: int, run: Run, holder: Holder) -> None:
        known = self._holders.pop((pid, run), None)
        self._holders[pid, run] = holder
        self._update()
        if known != holder:
            spawn(self._release_at_exit, pid, run, holder)

    async def _release_at_exit(self, pid: int, run: Run, holder: Holder) -> None:
        await _exit_of(pid, holder.birth)
        if self._holders.get((pid, run)) == holder:
            self._release(pid, run)

    def release(self, pid: int, exit_status: int | None = None) -> None:
        for held in [held for held in self._holders if held[0] == pid]:
            self._release(*held, exit_status)

    def end(self, pid: int, run: Run) -> None:
        """A conversation's, in one process of its program. Another may have it open too."""
        if (pid, run) in self._holders:
            self._release(pid, run)

    def _release(self, pid: int, run: Run, exit_status: int | None = None) -> None:
        holder = self._holders.pop((pid, run))
        self._at_work.discard(pid)
        ending = {"ended": clock.now().latest, "exit_status": exit_status} if holder.role == "agent" else {}
        self.records.release(run, pid, last_live=clock.now().earliest, **ending)
        self._update()
        for listener in self.when_ended if run.mission != NO_MISSION else ():
            listener(run)

    def _update(self) -> None:
        holders, authors = self._holders, dict[int, Author]()
        for (pid, run), holder in holders.items():
            # Of a server with several projects, what names no conversation is not the latest prompt's.
            is_mixed = pid in authors and authors[pid].mission != run.mission and pid not in self._at_work
            authors[pid] = Author(holder.role, *(_UNKNOWN if is_mixed else run))
        self._identifier.set_authors(
            authors,
            {
                (pid, h.conversation): Author(h.role, *run)
                for (pid, run), h in holders.items()
                if h.conversation
            },
        )
        self._changes += 1
        if self._config.admission.is_closed and not any(holder.reaches_config for holder in holders.values()):
            spawn(self._reopen_config, self._changes)

    async def _reopen_config(self, changes: int) -> None:
        present = await self._config.find()
        if changes == self._changes:  # Or a run has started meanwhile.
            self._config.admission.reopen(present)


async def _exit_of(pid: int, birth: str | None) -> None:
    while True:
        try:
            with contextlib.suppress(ProcessLookupError), closing(syscalls.pidfd_open(pid)) as process:
                if birth_of(pid) == birth:
                    await trio.lowlevel.wait_readable(process)
            return
        except OSError as error:
            if not is_transient(error):
                raise
        await trio.sleep(1)


def surviving_holders(records: RunRecords) -> Iterator[tuple[int, Run, Holder]]:
    """Those that an earlier daemon wrote down and that are still alive."""
    for pid, run, holder in records.held():
        if holder.birth is not None and birth_of(pid) == holder.birth:
            yield pid, run, holder
        else:
            records.release(run, pid, last_live=clock.now().earliest)
