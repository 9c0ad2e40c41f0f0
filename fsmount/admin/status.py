"""Gathering what `slotfs status` shows."""

import stat
from collections.abc import Iterator

import msgspec
import trio
from msgspec import Struct

from backends.concurrency import concurrently
from fsmount.cli.requests import Json
from fsmount.context.skill_search import skills_of, with_faults
from fsmount.daemon.core import Core
from fsmount.history.database import History
from fsmount.host import clock
from fsmount.learning.inbox import Inbox
from fsmount.notes.injected import limited_wait
from fsmount.notes.terms import LARGEST_NOTE
from fsmount.runs.live import Runs
from fsmount.runs.summaries import RunSummary, summaries
from fsmount.sharing.git.syncing import GitLinks
from fsmount.sharing.team import Team
from fsmount.vfs.observers.sizes import note_sizes
from fsmount.vfs.slots.slot import Slot
from policy.addresses import Address
from policy.callers import Run
from policy.notes.scope import counts_as_note
from policy.notes.warnings import NoteWarning
from policy.sources import IN_STORE
from policy.units import show_time
from policy.versions import is_versioned


class NoteSize(Struct):
    path: str
    size: int


class SlotStatus(Struct):
    address: str
    name: str
    kind: str
    description: str
    backend: str
    caution: str | None
    read_only: bool
    files: int
    size: int
    warn_at: int
    notes: list[NoteSize]
    too_large_for_history: list[str]
    cache: dict[str, int] | None
    too_large_for_recall: list[str] = []


class RunStatus(RunSummary, kw_only=True):
    scratchpad: str | None
    size: int
    quota: int | None


class SyncStatus(Struct):
    """Of a memory that is shared through git."""

    address: str
    remote: str
    branch: str
    synced: str | None
    problem: str | None


class Crash(Struct):
    time: str
    pid: int


class MountStatus(Struct, kw_only=True):
    """What `status --json` prints."""

    mounted: bool
    """False also while a daemon serves without a tree. Then there is a `pid`."""
    mountpoint: str
    pid: int | None
    home: str
    config: str
    config_error: str | None = None
    config_waiting: list[str] = []
    problems: list[str]
    slots: list[SlotStatus] = []
    runs: list[RunStatus] = []
    warnings: list[Json] = []
    proposals: list[Json] = []
    waiting: dict[Address, int] = {}
    """By shared memory: the bullets, files and proposals that are yet to be sent."""
    git: list[SyncStatus] = []
    unmounted: list[str] = []
    inodes: int = 0
    handles: int = 0
    last_crash: Crash | None = None


async def problems(core: Core) -> list[str]:
    found = [await slot.problem() for slot in core.slots.readable]
    found += [core[History].problem, clock.now().problem, *core[Inbox].problems, *await core[Team].problems()]
    found += [f"{one.address} is not in sync. {one.problem}" for one in _syncs(core) if one.problem]
    return list(filter(None, found))


def _syncs(core: Core) -> Iterator[SyncStatus]:
    for link in core[GitLinks].active:
        record, problem = link.record, core[GitLinks].problem_of(link)
        synced = show_time(record.synced) if record.synced else None
        yield SyncStatus(link.address, record.url, record.branch, synced, problem)


async def waiting(core: Core) -> dict[Address, int]:
    return await core[Team].waiting() | await core[GitLinks].waiting()


async def mount_status(core: Core) -> MountStatus:
    await core.config.refresh()
    about, slots, crash = core.about, core.slots, core.journal.get("crash")
    pending = await core[Inbox].pending()
    return MountStatus(
        mounted=bool(core.mountpoint),
        mountpoint=about.mountpoint or "",
        pid=about.pid,
        home=about.home,
        config=about.config,
        config_error=core.config.error,
        config_waiting=core.config.waiting(),
        problems=await problems(core),
        slots=[await _slot_status(slot) for slot in slots.readable],
        runs=await _current_runs(core),
        warnings=[one.to_json() for found in await concurrently(_warnings, slots.readable) for one in found],
        proposals=[submission.to_json() | {"message": str(submission)} for submission in pending],
        waiting=await waiting(core),
        git=list(_syncs(core)),
        unmounted=unmounted(core),
        inodes=core.session.inode_count,
        handles=len(core.session.handles),
        last_crash=crash and Crash(show_time(crash[0]), crash[1]),
    )


async def _current_runs(core: Core) -> list[RunStatus]:
    """Those that are live or have a scratchpad."""
    config, everyone = core.config.current, await trio.to_thread.run_sync(core[Runs].scratchpads.all)
    stored = {run for run in everyone if config.has_scratchpads(run.mission)}
    runs = sorted(stored | core[Runs].live)
    return [
        RunStatus(
            **msgspec.structs.asdict(summary),
            scratchpad=run.scratch_address if run in stored else None,
            size=await _size(core, run) if run in stored else 0,
            quota=config.scratchpad(run).rules.scratch_quota if run in stored else None,
        )
        for run, (_, summary) in zip(runs, await summaries(core, runs), strict=True)
    ]


async def _size(core: Core, run: Run) -> int:
    try:
        return await core.tree.root_of(run.scratch_address).slot.usage()
    except OSError:
        return 0  # Swept since it was listed.


def unmounted(core: Core) -> list[str]:
    """Folders in the store whose slot has left the config, or has moved elsewhere."""
    config, scratchpads = core.config.current, core[Runs].scratchpads
    in_store = {address for address, spec in config.memories.items() if spec.source == IN_STORE}
    idle = (name for name in scratchpads.missions() if not config.has_scratchpads(name))
    return [
        *(address for address in core.store.stored_memories() if address not in in_store),
        *(f"scratchpads/{name}" for name in idle if scratchpads.ids(name)),
    ]


async def _warnings(slot: Slot) -> list[NoteWarning]:
    found = await slot.warnings()
    with limited_wait(slot):
        return with_faults(found, await skills_of(slot))
    return found


async def _slot_status(slot: Slot) -> SlotStatus:
    spec, health = slot.spec, slot.backend.health()
    files = [(path, st.st_size) async for path, st in slot.backend.scan("") if stat.S_ISREG(st.st_mode)]
    too_large = (path for path, size in files if size > spec.rules.history_max_file and is_versioned(path))
    return SlotStatus(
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
        notes=[NoteSize(*entry) for entry in await note_sizes(slot)],
        too_large_for_history=sorted(too_large) if slot.traits.history else [],
        cache=health.cache,
        too_large_for_recall=sorted(
            path for path, size in files if size > LARGEST_NOTE and counts_as_note(path)
        ),
    )
