"""The branch on which a note's line was learned, where that is another which is not merged."""

import contextlib
from collections.abc import Collection, Sequence
from functools import partial

import trio

from fsmount.daemon.core import Core
from fsmount.history import queries
from fsmount.history.blame import Blame, numbered
from fsmount.history.database import Database, History
from fsmount.projects.repositories import Repositories
from fsmount.projects.repository import branch_at
from fsmount.recall.hits import Hit
from fsmount.recall.reading import page_of
from fsmount.runs.live import Runs
from policy.callers import Run
from policy.text import decode

_HISTORY_SECONDS = 0.3


def unmerged_branches(core: Core, run: Run) -> Collection[str]:
    """Of the run's project, as far as they are known now. The run's own is not among them."""
    unmerged = core[Repositories].unmerged_in(core.slots.config, run.mission)
    folder = core[Runs].records.get(run).folder if unmerged else None
    return unmerged - {branch_at(folder)} if folder else unmerged


async def with_branches(core: Core, run: Run, hits: Sequence[Hit]) -> list[Hit]:
    marked = list(hits)
    if not (hits and (unmerged := unmerged_branches(core, run))):
        return marked
    with trio.move_on_after(_HISTORY_SECONDS), contextlib.suppress(OSError):
        for at, hit in enumerate(hits):
            writers = await core[History].read(partial(_writers, hit)) if hit.slot.traits.history else ()
            for writer in (writer for writer in writers if writer.mission == run.mission):
                for conversation in core[Runs].records.get(writer).conversations[-1:]:
                    page = await page_of(core.slots, writer, conversation)
                    if page and page.head.branch in unmerged:
                        marked[at] = hit._replace(branch=page.head.branch)
    return marked


def _writers(hit: Hit, db: Database) -> set[Run]:
    """The runs that wrote its lines."""
    if not (versions := queries.of_path(db, hit.slot, hit.path)):
        return set()
    texts, shown = queries.texts(db, versions), set(hit.text.split("\n"))
    lines = {line for line in numbered(texts.text(versions[-1])) if decode(line[0]).rstrip("\r\n") in shown}
    pasts = Blame(texts).of(versions[-1], {line for line in lines if line[0].strip()}).values()
    return {run for past in pasts if (run := past[0].version.author.as_run)}
