"""Gathering what `slotfs status` shows."""

import os
import stat
from collections.abc import Iterator
from typing import Any

import trio

from fsmount.daemon.service import Service
from fsmount.host import clock
from fsmount.host.processes import bound_folders, scratchpad_at
from fsmount.vfs.slots.memory import MemorySlot
from policy.callers import Run
from policy.errors import SlotfsError
from policy.expiry import Record
from policy.oversize import Oversize
from policy.units import show_time
from policy.versions import is_versioned

Json = dict[str, Any]


async def gather_status(service: Service) -> Json:
    tree, config = service.tree, service.config
    pending = await service.inbox.pending()
    return {
        "mounted": True,
        "mountpoint": service.mountpoint,
        "pid": os.getpid(),
        "home": service.store.home,
        "config": config.files.root,
        "config_error": config.error,
        "config_waiting": config.waiting(),
        "problems": list(
            filter(
                None,
                [
                    *[await slot.problem() for slot in tree.memories],
                    service.history.problem,
                    clock.now().problem,
                    *service.inbox.problems,
                ],
            )
        ),
        "slots": [await _slot(slot) | _cache(service, slot) for slot in tree.memories],
        "runs": await _runs(service),
        "warnings": [warning_json(warning) for warning in await tree.warnings()],
        "proposals": [submission.to_json() | {"message": str(submission)} for submission in pending],
        "unmounted": _unmounted(service),
        "inodes": service.session.inode_count,
        "handles": len(service.session.handles),
    }


def warning_json(warning: Oversize) -> Json:
    return warning._asdict() | {"message": str(warning)}


def expiry_json(record: Record | None) -> str | None:
    return show_time(record.expires) if record and record.expires is not None else None


async def _slot(slot: MemorySlot) -> Json:
    spec = slot.spec
    files = [
        (path, found.st_size) for path, found in await slot.backend.walk("") if stat.S_ISREG(found.st_mode)
    ]
    return {
        "address": spec.address,
        "name": spec.name,
        "kind": spec.kind,
        "description": spec.description,
        "backend": spec.backend_type,
        "caution": slot.caution,
        "read_only": spec.rules.read_only,
        "files": len(files),
        "size": sum(size for _, size in files),
        "warn_at": spec.rules.warn_at,
        "notes": [{"path": path, "size": size} for path, size in await slot.note_sizes()],
        "too_large_for_history": sorted(
            path for path, size in files if size > spec.rules.history_max_file and is_versioned(path)
        ),
    }


def _cache(service: Service, slot: MemorySlot) -> Json:
    remote = service.tree.remotes.slots.get(slot.spec.address)
    return {"cache": remote and {"size": remote.replica.cache.size, "limit": remote.replica.cache.limit}}


async def _runs(service: Service) -> list[Json]:
    """Those that are live or have a scratchpad."""
    stored = {
        run
        for run in await trio.to_thread.run_sync(service.scratchpads.all)
        if service.tree.config.has_scratchpads(run.mission)
    }
    rows = await _described(service, sorted(stored | service.runs.live))
    return [
        row
        | {
            "scratchpad": run.scratch_address if run in stored else None,
            "size": await _size(service, run) if run in stored else 0,
            "quota": service.tree.config.scratchpad(run).rules.scratch_quota if run in stored else None,
        }
        for run, (_, row) in rows.items()
    ]


async def list_runs(service: Service, name: str | None) -> list[Json]:
    """All that the store knows of, newest first, or the one of this `name`."""
    scratchpads = service.scratchpads
    if name is None:
        runs = await trio.to_thread.run_sync(lambda: [*scratchpads.all(), *scratchpads.ledger()])
    elif run := (await service.author_of_run(name)).as_run:
        runs = [run]
    else:
        raise SlotfsError(f"`{name}` is an undo or a restore. See it with `slotfs log --run {name}`.")
    rows = (await _described(service, sorted(set(runs)))).values()
    return [row for _, row in sorted(rows, key=lambda pair: -pair[0])]


async def _described(service: Service, runs: list[Run]) -> dict[Run, tuple[float, Json]]:
    """Each with the time of its start."""
    live = service.runs.live

    def describe() -> Iterator[tuple[Run, tuple[float, Json]]]:
        bound = {scratchpad_at(root) for root in bound_folders(service.store.home)}
        for run in runs:
            record, last = service.runs.record(run), service.scratchpads.invocations.get(run)
            idle = "expired" if record and record.has_expired(clock.now().earliest) else "idle"
            row = {
                "id": run.id,
                "mission": run.mission,
                "state": "running" if run in live else "bound" if run in bound else idle,
                "program": last.program,
                "folder": last.folder,
                "started": record and show_time(record.started),
                "ended": last.ended and show_time(last.ended),
                "exit_status": last.exit_status,
                "expires": expiry_json(record),
            }
            yield run, (record.started if record else 0, row)

    return await trio.to_thread.run_sync(lambda: dict(describe()))


async def _size(service: Service, run: Run) -> int:
    try:
        return await (service.tree.known_scratchpad(run) or service.tree.new_scratchpad(run)).usage()
    except OSError:
        return 0  # Swept since it was listed.


def _unmounted(service: Service) -> list[str]:
    """Folders in the store whose slot has left the config, or has moved elsewhere."""
    config = service.tree.config
    in_store = {address for address, spec in config.memories.items() if spec.source is None}
    return [address for address in service.store.stored_memories() if address not in in_store] + [
        f"scratchpads/{mission}"
        for mission in service.scratchpads.missions()
        if not config.has_scratchpads(mission) and service.scratchpads.ids(mission)
    ]
