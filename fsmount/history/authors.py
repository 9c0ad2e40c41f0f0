"""Finding the run, undo or restore that a name means."""

from fsmount.daemon.call import Call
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

    def find(db: Database) -> Author:
        known = {*runs.records.all(), *runs.scratchpads.all()}
        own = [run for run in known if run.mission == mission and given == "last"]
        started = [(record.started, str(run)) for run in own if (record := runs.record(run))]
        authors = [Author("agent", *run) for run in known]
        authors += queries.authors_starting_with(db, given.rpartition("/")[2])
        names = {author.name for author in authors if only_in in (None, author.mission)}
        name = full_name(given, names, max(started)[1] if started else None)
        if not only_in:
            return _named(name, authors)
        if not {name, f"{only_in}/{name}"} & names:
            raise NoSuchRunError(f"This project has no run `{given}`. `slotfs runs` shows their ids.")
        return Author("agent", only_in, name.rpartition("/")[2])

    await history.catch_up()
    return await history.read(find)


def _named(name: str, authors: list[Author]) -> Author:
    """`name` is `RUN` or `MISSION/RUN`."""
    mission, run_id = split_run_name(name)
    namesakes = [author for author in authors if author.run == run_id]
    if run := choose_run(sorted({author.as_run for author in namesakes if author.as_run}), mission):
        return Author("agent", *run)
    if not namesakes:
        raise NoSuchRunError(f"There is no run `{name}`. `slotfs runs` and `slotfs log` show their ids.")
    return namesakes[0]
