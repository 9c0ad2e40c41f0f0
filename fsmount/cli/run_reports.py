"""`slotfs runs`, and what `slotfs diff` shows of several runs."""

import time
from datetime import datetime

from backends.store import Store
from fsmount import protocol
from fsmount.cli.options import AS_JSON, argument, flag, option
from fsmount.cli.output import out, out_json, out_table
from fsmount.client.activity import find_run
from fsmount.client.connection import Daemon
from fsmount.client.launch import mounted
from fsmount.client.slots import choose_mission
from fsmount.history.reports import local_time
from fsmount.protocol import RunSummary
from fsmount.protocol.owner import ListGiven, ListWork
from policy.addresses import SlotPath
from policy.callers import Run
from policy.errors import UsageError
from policy.text import count, printable
from policy.units import parse_duration, show_time

SINCE = option("--since", "WHEN", "Such as 36h, 2w or 2026-11-02.")
_LATEST, _COLUMNS = 20, 80


def start_of(since: str) -> float:
    try:
        is_date = "-" in since
        return max(
            0, datetime.fromisoformat(since).timestamp() if is_date else time.time() - parse_duration(since)
        )
    except (ValueError, OverflowError):
        raise UsageError(f"--since cannot be `{since}`. Write such as 36h, 2w or 2026-11-02.") from None


def print_work(daemon: Daemon, place: SlotPath | None, since: str, *, as_json: bool) -> None:
    """In `place`, or else in the project's memories."""
    memories = [] if place else daemon.ask(protocol.ListSlots(choose_mission(daemon, None))).memories
    week = daemon.ask(ListWork([place] if place else list(map(SlotPath, memories)), start := start_of(since)))
    if as_json:
        out_json(week)
        return
    for work in week:
        out(str(work))
        for change in work.changes:
            for line in (f"{change.path}, {change.action}", *change.shown()):
                out(f"  {line}")
        out()
    changed = count(len({change.path for work in week for change in work.changes}), "file")
    out(f"{changed} changed since {local_time(show_time(start))}")


def runs(
    name: str | None = argument("[RUN]", "An id, a unique start of one, or `last`."),
    everything: bool = flag("--all", "All runs, of every project."),
    since: str | None = SINCE,
    as_json: bool = AS_JSON,
) -> None:
    """List this project's latest runs, or show what one was given, changed and proposed.

    Example: slotfs runs last
    """
    daemon, start = mounted(), show_time(start_of(since)) if since else ""
    if name is not None:
        print_run(daemon, find_run(daemon, name), as_json=as_json)
        return
    found = [run for run in daemon.ask(protocol.ListRuns(None)) if (run.started or "") >= start]
    if as_json:
        out_json(found)
    else:
        print_runs(found, everything=everything, most=None if since else _LATEST)


def print_runs(found: list[RunSummary], *, everything: bool = False, most: int | None = _LATEST) -> None:
    mission = choose_mission(daemon := mounted(), None)
    shown = found if everything else [run for run in found if run.mission == mission][:most]
    if shown:
        _print_runs(daemon, shown, with_missions=everything)
    if len(shown) < len(found) or not found:
        out(
            f"`slotfs runs --all` lists {count(len(found) - len(shown), 'other run')}" if found else "No runs"
        )


def _print_runs(daemon: Daemon, shown: list[RunSummary], *, with_missions: bool) -> None:
    from rich.cells import cell_len, set_cell_size

    from fsmount.history.activity import RunFacts

    start = min(start_of(run.started or "1970-01-01") for run in shown)
    facts, everywhere = (
        RunFacts(Store(daemon.home), start),
        map(SlotPath, daemon.ask(protocol.ListMemories())),
    )
    changes = {
        (w.mission, w.run): {c.path for c in w.changes} for w in daemon.ask(ListWork(list(everywhere), start))
    }
    names = [printable(f"{run.mission}/{run.id}" if with_missions else run.id) for run in shown]
    room = max(
        10, _COLUMNS - max(map(cell_len, ["RUN", *names])) - len("  2026-11-02 10:00  running  CHANGES  ")
    )
    rows = []
    for name, run in zip(names, shown, strict=True):
        title = printable(facts.page_of(key := Run(run.mission, run.id))[0] or run.program or "-")
        end = run.state if run.state in ("running", "bound") else _facts(run)["Exit"]
        title = title if cell_len(title) <= room else set_cell_size(title, room - 1) + "…"
        rows.append((name, _facts(run)["Started"], end, len(changes.get(key, ())), title))
    out_table(("RUN", "STARTED", "EXIT", "CHANGES", "TITLE"), rows)


def _facts(run: RunSummary) -> dict[str, object]:
    facts = {
        "Program": run.program,
        "Started": run.started and local_time(run.started),
        "Ended": run.state if run.state in ("running", "bound") else run.ended and local_time(run.ended),
        "Exit": run.exit_status,
        "Folder": f"on {run.origin}" if run.origin else run.folder,
    }
    return {label: "-" if value is None else value for label, value in facts.items()}


def print_run(daemon: Daemon, name: str, *, as_json: bool) -> None:
    from fsmount.learning.review import Review

    (summary,) = daemon.ask(protocol.ListRuns(name))
    run = Run(summary.mission, summary.id)
    changes = daemon.ask(protocol.ListChanges(str(run)))
    given = [(f"{slot}/{path}", how, lines) for slot, path, how, lines in daemon.ask(ListGiven(str(run)))]
    review = Review(daemon)
    proposals = [one for one in review.submissions() if one.author.as_run == run]
    if as_json:
        listed = [{"path": path, "action": action} for path, action in changes]
        told = [{"path": path, "how": how, "lines": lines} for path, how, lines in given]
        more = {"changes": listed, "proposals": list(map(review.to_json, proposals)), "given": told}
        out_json(protocol.to_json(summary) | more)
        return
    out(f"Run {run.id} of mission {run.mission}")
    for label, value in _facts(summary).items():
        out(f"{label + ':':9}{value}")
    out()
    for path, how, lines in given:
        out(f"{how.capitalize()} {count(lines, 'line')} of {path}")
    for path, action in changes:
        out(f"{action.capitalize()} {path}")
    for proposal in proposals:
        out(f"Proposed {proposal} ({proposal.verdict})")
    out(f"To see the changes: slotfs diff --run {run.id}" if changes else "It changed no memory.")
