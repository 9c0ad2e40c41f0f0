"""Gathering what `slotfs status` and `slotfs runs` show."""

import stat
from collections.abc import Sequence

import msgspec
import trio

from backends.store import Store
from fsmount import protocol
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.runs import Runs
from fsmount.host import clock
from fsmount.host.processes import bound_folders, scratchpad_at
from fsmount.protocol import RunStatus, RunSummary
from fsmount.routing import Router
from fsmount.vfs.fuse.session import FuseSession
from fsmount.vfs.observers.quota import Quota
from fsmount.vfs.observers.sizes import note_sizes
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.context import limited_wait
from fsmount.vfs.synthetic.controls import Records
from fsmount.vfs.synthetic.skills import skills_of, with_faults
from fsmount.vfs.synthetic.tree import Tree
from policy.callers import Run
from policy.errors import SlotfsError
from policy.history.versions import is_versioned
from policy.notes.warnings import NoteWarning
from policy.recall.terms import LARGEST_NOTE
from policy.runs.expiry import shown_expiry
from policy.sources import IN_STORE
from policy.units import show_time


class StatusRequests:
    def __init__(
        self,
        router: Router[int],
        about: protocol.Greeting,
        store: Store,
        config: ConfigWatch,
        tree: Tree,
        runs: Runs,
        session: FuseSession,
        records: Records,
        crash: tuple[float, int] | None,
    ) -> None:
        self._crash = protocol.Crash(show_time(crash[0]), crash[1]) if crash else None
        self._about, self._store, self._config, self._tree = about, store, config, tree
        self._runs, self._session = runs, session
        self._history, self._inbox, self._scratchpads = records.versions.history, *records[1:]
        router.add(protocol.Status, self._status)
        router.add(protocol.ListRuns, self._list_runs)

    async def _status(self, pid: int, request: protocol.Status) -> protocol.MountStatus:
        await self._config.refresh()
        about, slots, pending = self._about, self._tree.slots, await self._inbox.pending()
        problems = [await slot.problem() for slot in slots.readable]
        problems += [self._history.problem, clock.now().problem, *self._inbox.problems]
        return protocol.MountStatus(
            mounted=True,
            mountpoint=about.mountpoint,
            pid=about.pid,
            home=about.home,
            config=about.config,
            config_error=self._config.error,
            config_waiting=self._config.waiting(),
            problems=list(filter(None, problems)),
            slots=[await _slot_status(slot) for slot in slots.readable],
            runs=await self._current_runs(),
            warnings=[warning.to_json() for warning in await _warnings(slots.readable)],
            proposals=[submission.to_json() | {"message": str(submission)} for submission in pending],
            unmounted=self._unmounted(),
            inodes=self._session.inode_count,
            handles=len(self._session.handles),
            last_crash=self._crash,
        )

    async def _current_runs(self) -> list[RunStatus]:
        """Those that are live or have a scratchpad."""
        config, everyone = self._config.current, await trio.to_thread.run_sync(self._scratchpads.all)
        stored = {run for run in everyone if config.has_scratchpads(run.mission)}
        runs = sorted(stored | self._runs.live)
        return [
            RunStatus(
                **msgspec.structs.asdict(summary),
                scratchpad=run.scratch_address if run in stored else None,
                size=await self._size(run) if run in stored else 0,
                quota=config.scratchpad(run).rules.scratch_quota if run in stored else None,
            )
            for run, (_, summary) in zip(runs, await self._summaries(runs), strict=True)
        ]

    async def _size(self, run: Run) -> int:
        try:
            root = self._tree.known_scratchpad(run) or self._tree.slots.new_scratchpad(run)
            return await root.slot.observer(Quota).usage()
        except OSError:
            return 0  # Swept since it was listed.

    async def _list_runs(self, pid: int, request: protocol.ListRuns) -> list[RunSummary]:
        name, scratchpads = request.run, self._scratchpads
        if name is None:
            runs = await trio.to_thread.run_sync(lambda: [*scratchpads.all(), *scratchpads.ledger()])
        elif run := (await self._runs.author_of(name)).as_run:
            runs = [run]
        else:
            raise SlotfsError(f"`{name}` is an undo or a restore. See it with `slotfs log --run {name}`.")
        summaries = await self._summaries(sorted(set(runs)))
        return [summary for _, summary in sorted(summaries, key=lambda pair: -pair[0])]

    async def _summaries(self, runs: list[Run]) -> list[tuple[float, RunSummary]]:
        """Each with the time of its start."""
        live = self._runs.live
        bound = set(map(scratchpad_at, await trio.to_thread.run_sync(bound_folders, self._store.home)))

        def summary(run: Run) -> tuple[float, RunSummary]:
            record, last = self._runs.record(run), self._scratchpads.invocations.get(run)
            idle = "expired" if record and record.has_expired(clock.now().earliest) else "idle"
            return record.started if record else 0, RunSummary(
                id=run.id,
                mission=run.mission,
                state="running" if run in live else "bound" if run in bound else idle,
                program=last.program,
                folder=last.folder,
                started=record and show_time(record.started),
                ended=None if last.ended is None else show_time(last.ended),
                exit_status=last.exit_status,
                expires=shown_expiry(record),
            )

        return await trio.to_thread.run_sync(lambda: list(map(summary, runs)))

    def _unmounted(self) -> list[str]:
        """Folders in the store whose slot has left the config, or has moved elsewhere."""
        config, scratchpads = self._config.current, self._scratchpads
        in_store = {address for address, spec in config.memories.items() if spec.source == IN_STORE}
        idle = (name for name in scratchpads.missions() if not config.has_scratchpads(name))
        return [
            *(address for address in self._store.stored_memories() if address not in in_store),
            *(f"scratchpads/{name}" for name in idle if scratchpads.ids(name)),
        ]


async def _warnings(slots: Sequence[Slot]) -> list[NoteWarning]:
    found: dict[Slot, list[NoteWarning]] = {}

    async def gather(slot: Slot) -> None:
        found[slot] = await slot.warnings()
        with limited_wait(slot):
            found[slot] = with_faults(found[slot], await skills_of(slot))

    async with trio.open_nursery() as nursery:  # At once, so that waits for servers do not add up.
        for slot in slots:
            nursery.start_soon(gather, slot)
    return [warning for slot in slots for warning in found[slot]]


async def _slot_status(slot: Slot) -> protocol.SlotStatus:
    spec, health = slot.spec, slot.backend.health()
    files = [(path, st.st_size) async for path, st in slot.backend.scan("") if stat.S_ISREG(st.st_mode)]
    too_large = (path for path, size in files if size > spec.rules.history_max_file and is_versioned(path))
    return protocol.SlotStatus(
        address=spec.address,
        name=spec.name,
        kind=spec.kind,
        description=spec.description,
        backend=spec.source.type,
        caution=health.warning,
        read_only=spec.rules.read_only,
        files=len(files),
        size=sum(size for _, size in files),
        warn_at=spec.rules.warn_at,
        notes=[protocol.NoteSize(*entry) for entry in await note_sizes(slot)],
        too_large_for_history=[] if spec.is_packet else sorted(too_large),
        cache=health.cache,
        too_large_for_recall=sorted(
            path for path, size in files if size > LARGEST_NOTE and is_versioned(path)
        ),
    )
