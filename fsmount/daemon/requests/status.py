"""Gathering what `slotfs status` and `slotfs runs` show."""

import stat
from collections.abc import Sequence

import msgspec
import trio

from fsmount import protocol
from fsmount.context.gathering import limited_wait
from fsmount.context.skill_search import skills_of, with_faults
from fsmount.daemon.services import ROUTER, Services
from fsmount.host import clock
from fsmount.host.processes import bound_folders, scratchpad_at
from fsmount.protocol import RunStatus, RunSummary
from fsmount.recall.terms import LARGEST_NOTE
from fsmount.sharing.team import summary_of
from fsmount.vfs.observers.sizes import note_sizes
from fsmount.vfs.slots.slot import Slot
from policy.callers import Run
from policy.errors import SlotfsError
from policy.notes.scope import counts_as_note
from policy.notes.warnings import NoteWarning
from policy.runs.expiry import shown_expiry
from policy.sources import IN_STORE
from policy.units import show_time
from policy.versions import is_versioned


@ROUTER.handles
async def status(daemon: Services, request: protocol.Status) -> protocol.MountStatus:
    await daemon.config.refresh()
    about, slots, pending = daemon.about, daemon.slots, await daemon.for_slots.inbox.pending()
    problems = [await slot.problem() for slot in slots.readable]
    problems += [daemon.history.problem, clock.now().problem, *daemon.for_slots.inbox.problems]
    problems += await daemon.team.problems()
    return protocol.MountStatus(
        mounted=daemon.has_tree,
        mountpoint=about.mountpoint if daemon.has_tree else "",
        pid=about.pid,
        home=about.home,
        config=about.config,
        config_error=daemon.config.error,
        config_waiting=daemon.config.waiting(),
        problems=list(filter(None, problems)),
        slots=[await _slot_status(slot) for slot in slots.readable],
        runs=await _current_runs(daemon),
        warnings=[warning.to_json() for warning in await _warnings(slots.readable)],
        proposals=[submission.to_json() | {"message": str(submission)} for submission in pending],
        waiting=await daemon.team.waiting(),
        unmounted=_unmounted(daemon),
        inodes=daemon.session.inode_count,
        handles=len(daemon.session.handles),
        last_crash=daemon.last_crash
        and protocol.Crash(show_time(daemon.last_crash[0]), daemon.last_crash[1]),
    )


async def _current_runs(daemon: Services) -> list[RunStatus]:
    """Those that are live or have a scratchpad."""
    config, everyone = daemon.config.current, await trio.to_thread.run_sync(daemon.scratchpads.all)
    stored = {run for run in everyone if config.has_scratchpads(run.mission)}
    runs = sorted(stored | daemon.runs.live)
    return [
        RunStatus(
            **msgspec.structs.asdict(summary),
            scratchpad=run.scratch_address if run in stored else None,
            size=await _size(daemon, run) if run in stored else 0,
            quota=config.scratchpad(run).rules.scratch_quota if run in stored else None,
        )
        for run, (_, summary) in zip(runs, await _summaries(daemon, runs), strict=True)
    ]


async def _size(daemon: Services, run: Run) -> int:
    try:
        root = daemon.tree.known_scratchpad(run) or daemon.slots.new_scratchpad(run)
        return await root.slot.usage()
    except OSError:
        return 0  # Swept since it was listed.


@ROUTER.handles
async def list_runs(daemon: Services, request: protocol.ListRuns) -> list[RunSummary]:
    name, scratchpads, shared = request.run, daemon.scratchpads, await daemon.team.runs()
    if name is None:
        runs = await trio.to_thread.run_sync(
            lambda: [*scratchpads.all(), *scratchpads.records.all(), *shared]
        )
    elif run := (await daemon.runs.author_of(name)).as_run:
        runs = [run]
    else:
        raise SlotfsError(f"`{name}` is an undo or a restore. See it with `slotfs log --run {name}`.")
    runs = sorted(set(runs))
    summaries = [
        summary_of(run, shared[run]) if run in shared and not local[1].started else local
        for run, local in zip(runs, await _summaries(daemon, runs), strict=True)
    ]
    return [
        summary
        for _, summary in sorted(summaries, key=lambda pair: -pair[0])
        if name or summary.started or summary.state != "running"
    ]


async def _summaries(daemon: Services, runs: list[Run]) -> list[tuple[float, RunSummary]]:
    """Each with the time of its start."""
    live = daemon.runs.live
    bound = set(map(scratchpad_at, await trio.to_thread.run_sync(bound_folders, daemon.store.home)))

    def summary(run: Run) -> tuple[float, RunSummary]:
        record, last = daemon.runs.record(run), daemon.scratchpads.records.get(run)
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


def _unmounted(daemon: Services) -> list[str]:
    """Folders in the store whose slot has left the config, or has moved elsewhere."""
    config, scratchpads = daemon.config.current, daemon.scratchpads
    in_store = {address for address, spec in config.memories.items() if spec.source == IN_STORE}
    idle = (name for name in scratchpads.missions() if not config.has_scratchpads(name))
    return [
        *(address for address in daemon.store.stored_memories() if address not in in_store),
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
        too_large_for_history=sorted(too_large) if slot.traits.history else [],
        cache=health.cache,
        too_large_for_recall=sorted(
            path for path, size in files if size > LARGEST_NOTE and counts_as_note(path)
        ),
    )
