"""`slotfs runs`."""

import math
from datetime import tzinfo

from fsmount.cli.options import AS_JSON, SINCE, Command, argument, flag
from fsmount.cli.requests import to_json
from fsmount.daemon.call import Call
from fsmount.history import queries, readers
from fsmount.history.activity import work_since
from fsmount.history.authors import NoSuchRunError, find_author
from fsmount.history.database import History
from fsmount.history.reports import local_time, start_of
from fsmount.history.sight import Sight, sight_of
from fsmount.learning.inbox import Inbox
from fsmount.learning.review import as_json_of
from fsmount.runs.commands._listing import IMPORTED, Row, rows_of, summaries_of
from fsmount.runs.live import Runs
from fsmount.runs.summaries import RunSummary
from policy.addresses import SlotPath
from policy.callers import Author, Run
from policy.errors import SlotfsError
from policy.text import count, printable

_LATEST, _COLUMNS = 20, 80


@Command("Runs", for_agents=True)
async def runs(
    call: Call,
    name: str | None = argument("[RUN]", "An id, a unique start of one, or `last`."),
    everything: bool = flag("--all", "All runs, of every project."),
    since: str | None = SINCE,
    as_json: bool = AS_JSON,
) -> None:
    """List this project's latest runs and conversations, or show what one was given, changed and proposed.

    Example: slotfs runs last
    """
    start = int(start_of(since, call.zone)) if since else 0
    sight, mission = await sight_of(call), await call.mission()
    if name is not None:
        await _print_one(call, sight, name, as_json=as_json)
        return
    found = [row for row in await rows_of(call.core, sight) if row.latest >= start]
    shown = found
    if not (everything or as_json):
        shown = [row for row in found if row.run.mission == mission][: None if since else _LATEST]
    described = await summaries_of(call.core, shown)
    if as_json:
        await call.render(call.out_json, described)
        return
    if shown:
        await _print_runs(call, described, with_missions=everything and not sight.mission)
    if len(shown) < len(found) or not found:
        call.out(
            f"`slotfs runs --all` lists {count(len(found) - len(shown), 'other run')}" if found else "No runs"
        )


async def _print_runs(call: Call, shown: list[RunSummary], *, with_missions: bool) -> None:
    core, zone = call.core, call.zone
    starts = [run.started or "1970-01-01" for run in shown if run.state != IMPORTED]
    start = start_of(min(starts), None) if starts else math.inf
    everywhere = list(map(SlotPath, core.slots.config.memories))
    await core[History].catch_up()
    week = await core[History].read(lambda db: work_since(db, core.store, everywhere, start, ()))

    def print_table() -> None:
        from rich.cells import cell_len, set_cell_size

        changes = {(work.mission, work.run): {change.path for change in work.changes} for work in week}
        names = [printable(f"{run.mission}/{run.id}" if with_missions else run.id) for run in shown]
        taken = max(map(cell_len, ["RUN", *names])) + len("  2026-11-02 10:00  running  CHANGES  ")
        rows, room = [], max(10, _COLUMNS - taken)
        for name, run in zip(names, shown, strict=True):
            title = printable(run.title or run.program or "-")
            title = title if cell_len(title) <= room else set_cell_size(title, room - 1) + "…"
            about = _facts(run, zone)
            end = run.state if run.state in ("running", "bound") else about["Exit"]
            changed = "-" if run.state == IMPORTED else len(changes.get((run.mission, run.id), ()))
            rows.append((name, about["Started"], end, changed, title))
        call.out_table(("RUN", "STARTED", "EXIT", "CHANGES", "TITLE"), rows)

    await call.render(print_table)


def _facts(run: RunSummary, zone: tzinfo | None) -> dict[str, object]:
    facts = {
        "Program": run.program,
        "Started": run.started and local_time(run.started, zone),
        "Ended": run.state
        if run.state in ("running", "bound")
        else run.ended and local_time(run.ended, zone),
        "Exit": run.exit_status,
        "Folder": f"on {run.origin}" if run.origin else run.folder,
    }
    return {label: "-" if value is None else value for label, value in facts.items()}


async def _print_one(call: Call, sight: Sight, name: str, *, as_json: bool) -> None:
    rows = await rows_of(call.core, sight)
    try:
        author = await find_author(call, name, only_in=sight.mission)
    except NoSuchRunError:
        imported = (row for row in rows if row.is_imported and name in (row.run.id, str(row.run)))
        if not (row := next(imported, None)):
            raise
        author = Author("agent", *row.run)
    if (run := author.as_run) is None:
        raise SlotfsError(
            f"`{author.run}` is an undo or a restore. See it with `slotfs log --run {author.run}`."
        )
    (summary,) = await summaries_of(call.core, [next((row for row in rows if row.run == run), Row(run))])
    await _print_run(call, summary, as_json=as_json)


async def _print_run(call: Call, summary: RunSummary, *, as_json: bool) -> None:
    core, run = call.core, Run(summary.mission, summary.id)
    author = Author("agent", *run)
    steps = await core[History].read(lambda db: queries.trail(db, author).steps())
    changes = dict.fromkeys((str(step.after.place), step.effect) for step in steps if step.effect)
    given = await core[History].read(lambda db: readers.given_to(db, run))
    await core[Inbox].refresh()
    proposals = [one for one in await core[Inbox].all() if one.author.as_run == run]
    if as_json:
        listed = [{"path": path, "action": action} for path, action in changes]
        told = [{"path": path, "how": how, "lines": lines} for path, how, lines in given]
        more = {"changes": listed, "proposals": [as_json_of(core, one) for one in proposals], "given": told}
        pad = f"{core.mountpoint or core.store.home}/{run.scratch_address}"
        where = {"scratchpad": pad if core[Runs].scratchpads.exists(run) else None}
        await call.render(call.out_json, to_json(summary) | more | where)
        return
    call.out(
        f"{'Conversation' if summary.state == IMPORTED else 'Run'} {run.id} of mission {run.mission}",
        *(f"{label + ':':9}{value}" for label, value in _facts(summary, call.zone).items()),
        *([f"Title:   {summary.title}", f"Page:    {summary.conversation}"] if summary.conversation else []),
        "",
        *(f"{how.capitalize()} {count(lines, 'line')} of {path}" for path, how, lines in given),
        *(f"{action.capitalize()} {path}" for path, action in changes),
        *(f"Proposed {proposal} ({proposal.verdict})" for proposal in proposals),
        f"To see the changes: slotfs diff --run {run.id}" if changes else "It changed no memory.",
    )
