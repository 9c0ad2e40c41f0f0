"""`slotfs log`."""

from fsmount.cli.options import AS_JSON, SINCE, Command, flag, option
from fsmount.daemon.call import Call
from fsmount.history import reverting
from fsmount.history.authors import find_author
from fsmount.history.commands._printing import ANY_PATH, OF_RUN, in_history, print_versions
from fsmount.history.reports import start_of


@Command("History")
async def log(
    call: Call,
    path: str | None = ANY_PATH,
    run: str | None = OF_RUN,
    since: str | None = SINCE,
    limit: int | None = option("--limit -n", "N", "Only the newest N."),
    everything: bool = flag("--all", "Also editors' swap and backup files, and those in `.git`."),
    as_json: bool = AS_JSON,
) -> None:
    """List versions, newest first.

    Example: slotfs log memory.md
    """
    place = await in_history(call, path) if path else None
    start, author = start_of(since, call.zone) if since else 0, await find_author(call, run) if run else None
    versions = await reverting.list_versions(
        call.core, place, author, limit, tidy=not (everything or run), since=start
    )
    await call.render(print_versions, call, versions[::-1], as_json)
    await call.warn_of_unusable(place.slot if place else None)
