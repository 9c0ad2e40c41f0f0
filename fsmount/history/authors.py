"""Finding the run, undo or restore that a name means."""

from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.history import queries
from fsmount.history.database import Database, History
from fsmount.runs.live import Runs
from policy.callers import Author
from policy.errors import SlotfsError
from policy.runs.ids import choose_run, full_name, split_run_name


class NoSuchRunError(SlotfsError):
    pass


async def find_author(
    call: Call, given: str, mission: str | None = None, *, only_in: str | None = None
) -> Author:
    """`given` is an id, a unique start of one, or `last` for the mission's latest run.

    With `only_in`, it is as if no other mission had any.
    """
    mission, runs, history = await call.mission(mission), call.core[Runs], call.core[History]

    def find(db: Database) -> str:
        known = {*runs.records.all(), *runs.scratchpads.all()}
        own = [run for run in known if run.mission == mission and given == "last"]
        started = [(record.started, str(run)) for run in own if (record := runs.record(run))]
        authors = queries.runs_starting_with(db, given.rpartition("/")[2])
        names = {"/".join(filter(None, name)) for name in (*known, *authors) if only_in in (None, name[0])}
        name = full_name(given, names, max(started)[1] if started else None)
        if only_in and not {name, f"{only_in}/{name}"} & names:
            raise NoSuchRunError(f"This project has no run `{given}`. `slotfs runs` shows their ids.")
        return name

    await history.catch_up()
    name = await history.read(find)
    return Author("agent", only_in, name.rpartition("/")[2]) if only_in else await _author_of(call.core, name)


async def _author_of(core: Core, name: str) -> Author:
    """`name` is `RUN` or `MISSION/RUN`."""
    mission, run_id = split_run_name(name)
    authors = await core[History].read(lambda db: queries.authors_of_run(db, run_id))
    known = {*core[Runs].scratchpads.with_id(run_id), *filter(None, (author.as_run for author in authors))}
    if run := choose_run(sorted(known), mission):
        return Author("agent", *run)
    if not authors:
        raise NoSuchRunError(f"There is no run `{name}`. `slotfs runs` and `slotfs log` show their ids.")
    return authors[0]
