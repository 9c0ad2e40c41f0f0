"""`slotfs status`."""

import contextlib
import glob
import os
import subprocess
from collections import Counter

from fsmount.admin.status import MountStatus, RunStatus, SlotStatus, mount_status
from fsmount.cli.options import AS_JSON, Command
from fsmount.cli.output import TERMINAL, Output
from fsmount.daemon.call import Call
from fsmount.history.reports import to_owner
from fsmount.host.mounts import other_store_at, trees_of
from fsmount.host.places import find_places
from policy.addresses import Address
from policy.text import count
from policy.units import KIB, show_size

_NOTES_OF_A_SLOT = 5
_ENDED_RUNS = 5
_DISK_SECONDS = 5
_PARTS = {name: name for name in ("memories", "conversations", "scratchpads")} | {
    "history": ".slotfs/history.db*",
    "search indexes": ".slotfs/index",
    "package caches": ".slotfs/caches",
}


def _when_stopped(as_json: bool) -> None:
    places = find_places()
    dead = [mount.point for mount in trees_of(places.home)]
    other = other_store_at(places.mountpoint_or_default, places.home)
    problems = [f"The daemon has died and left {point} dead. Run `slotfs mount`." for point in dead]
    found = MountStatus(
        mounted=False,
        mountpoint=dead[0] if dead else places.mountpoint_or_default,
        pid=None,
        home=places.home,
        config=places.config_or_default,
        problems=problems + ([other] if other else []),
    )
    _print(TERMINAL, found, as_json)


@Command("The mount", in_client=_when_stopped, mounts=False)
async def status(call: Call, as_json: bool = AS_JSON) -> None:
    """Show the slots, the runs and the warnings.

    Example: slotfs status --json
    """
    await call.render(_print, call, await mount_status(call.core), as_json)


def _print(output: Output, status: MountStatus, as_json: bool) -> None:
    if as_json:
        output.out_json(status)
        return
    if status.mounted:
        output.out(f"Mounted at {status.mountpoint} by process {status.pid}")
    elif status.pid:
        output.out(f"Serving without a tree, by process {status.pid}")
    else:
        output.out("Not mounted. `slotfs mount` starts it.")
    if crash := status.last_crash:
        output.out(f"Last crash: process {crash.pid} at {crash.time}. See .slotfs/daemon.log in the store.")
    output.out(f"Store:  {status.home}")
    output.out(f"Config: {status.config}")
    if disk := _disk_use(status.home):
        output.out(f"Disk:   {disk}")
    _print_slots(output, status.slots)
    _print_syncs(output, status)
    _print_runs(output, status.runs)
    if notices := _notices(status):
        output.out("", *notices)


def _disk_use(home: str) -> str:
    """`du` counts nothing twice, so the store itself comes last, for the rest. Empty if that takes long."""
    parts = {path: name for name, top in _PARTS.items() for path in glob.glob(f"{glob.escape(home)}/{top}")}
    parts, sizes = parts | {home: "the rest"}, Counter[str]()
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(["du", "-skx0", *parts], capture_output=True, timeout=_DISK_SECONDS)
        for size, _, path in (row.partition(b"\t") for row in done.stdout.split(b"\0")[:-1]):
            sizes[parts[os.fsdecode(path)]] += int(size) * KIB
    return ", ".join(f"{name} {show_size(size)}" for name, size in sizes.most_common())


def _print_slots(output: Output, slots: list[SlotStatus]) -> None:
    rows = []
    for slot in slots:
        traits = [slot.backend] if slot.backend != "directory" else []
        limit = "read-only" if slot.kind == "packet" else "read-only for agents"
        access = ", ".join(traits + ([limit] if slot.read_only else []))
        rows.append((slot.address, show_size(slot.size), count(slot.files, "file"), access))
        for note in slot.notes[:_NOTES_OF_A_SLOT]:
            share = f"{note.size / slot.warn_at:.0%} of {show_size(slot.warn_at)}"
            over = "over the limit" if note.size > slot.warn_at else ""
            rows.append((f"  {note.path}", show_size(note.size), share, over))
        if len(slot.notes) > _NOTES_OF_A_SLOT:
            rows.append((f"  and {count(len(slot.notes) - _NOTES_OF_A_SLOT, 'smaller note')}", "", "", ""))
    if rows:
        output.out("")
        output.out_table(("MEMORY", "SIZE", "", ""), rows)


def _print_syncs(output: Output, status: MountStatus) -> None:
    rows = []
    for one in status.git:
        waiting = status.waiting.get(Address(one.address))
        rows.append(
            (one.address, one.remote, one.synced or "never", count(waiting, "change") if waiting else "")
        )
    if rows:
        output.out("")
        output.out_table(("SHARED", "THROUGH", "LAST SYNC", "WAITING"), rows)


def _print_runs(output: Output, runs: list[RunStatus]) -> None:
    if not runs:
        return
    newest = sorted(runs, key=lambda run: (run.started or "", run.ended or ""), reverse=True)
    live = [run for run in newest if run.state in ("running", "bound")]
    shown = live + [run for run in newest if run.state not in ("running", "bound")][:_ENDED_RUNS]
    output.out("")
    output.out_table(
        ("RUN", "MISSION", "STATE", "SIZE", "EXPIRES"),
        [(run.id, run.mission, run.state, show_size(run.size), run.expires or "never") for run in shown],
    )
    if len(runs) > len(shown):
        output.out(f"and {count(len(runs) - len(shown), 'older run')}, which `slotfs runs --all` lists")


def _notices(status: MountStatus) -> list[str]:
    notices = [f"Problem: {problem}" for problem in status.problems]
    if status.config_error:
        notices.append(f"Problem: the last good config is serving. {status.config_error}")
    notices += [f"Warning: {to_owner(warning['message'])}" for warning in status.warnings]
    notices += [f"In the inbox: {proposal['message']}" for proposal in status.proposals]
    notices += [
        f"Waiting: {file} appeared during a run. Read it; `slotfs mount` then admits it."
        for file in status.config_waiting
    ]
    notices += [
        f"Over 64 MiB, so recall leaves it out: {slot.address}/{path}"
        for slot in status.slots
        for path in slot.too_large_for_recall
    ]
    return notices + [f"Kept in the store, but not mounted: {address}" for address in status.unmounted]
