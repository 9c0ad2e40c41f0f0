"""`slotfs sweep`."""

import contextlib
import os

import trio

from backends.store import FORMAT, Store
from fsmount.cli.options import AS_JSON, NEEDLESS_YES, Command, flag
from fsmount.cli.output import TERMINAL, Output
from fsmount.cli.progress import showing
from fsmount.daemon.call import Call
from fsmount.host.places import find_places
from fsmount.runs.live import surviving_holders
from fsmount.runs.scratchpads import Scratchpads
from fsmount.runs.sweep import Sweeper, SweepReport
from policy.errors import SlotfsError
from policy.text import count


def _unmounted(dry_run: bool, as_json: bool, yes: bool) -> None:
    store = Store((places := find_places()).home)
    if store.format != FORMAT:
        raise SlotfsError("The store is an earlier release's. Run `slotfs mount` once, which upgrades it.")
    with store.lock("start", wait=True), store.without_daemon(), contextlib.closing(store):
        scratchpads = Scratchpads(store)
        live = {run for _, run, _ in surviving_holders(scratchpads.records)}
        sweeper = Sweeper(store, scratchpads, os.path.realpath(places.mountpoint_or_default), lambda: live)
        with showing(lambda: _progress(sweeper.deleted)):
            report = trio.run(lambda: sweeper.sweep(dry_run=dry_run))
    _print(TERMINAL, report, as_json)


@Command("The mount", in_client=_unmounted, mounts=False)
async def sweep(
    call: Call,
    dry_run: bool = flag("--dry-run", "Only say what would be deleted."),
    as_json: bool = AS_JSON,
    yes: bool = NEEDLESS_YES,
) -> None:
    """Delete expired scratchpads and conversations, and unused package caches, now, as the timer would.

    Example: slotfs sweep --dry-run
    """
    before = (sweeper := call.core[Sweeper]).deleted
    with call.showing(lambda: _progress(sweeper.deleted - before)):
        report = await sweeper.sweep(dry_run=dry_run)
    await call.render(_print, call, report, as_json)


def _progress(deleted: int) -> str:
    return f"Sweeping: {count(deleted, 'file')} deleted"


def _print(output: Output, report: SweepReport, as_json: bool) -> None:
    verb = "Would delete" if report.dry_run else "Deleted"
    lines = [f"{verb} scratchpads/{run}" for run in report.deleted]
    lines += [f"{verb} the unused package caches of mission {name}" for name in report.caches]
    lines += [f"{verb} conversations/{page}" for page in report.conversations]
    lines += [f"Spared scratchpads/{run}: in use ({use})" for run, use in report.spared.items()]
    lines += [f"Left scratchpads/{run}: it has no readable record" for run in report.without_record]
    if as_json:
        output.out_json(report)
    else:
        output.out(*lines or ["Nothing has expired"])
    if report.errors:
        raise SlotfsError(" ".join(report.errors))
