"""`slotfs diff`."""

import stat

from fsmount.cli.options import AS_JSON, SINCE, Command, option
from fsmount.daemon.call import Call
from fsmount.daemon.paths import in_memory, mode_at, project_named_by
from fsmount.history import queries, reverting
from fsmount.history.activity import work_since
from fsmount.history.authors import find_author
from fsmount.history.commands._printing import ANY_PATH, OF_RUN
from fsmount.history.database import Database, History
from fsmount.history.reports import Work, local_time, start_of
from fsmount.history.sight import sight_of
from policy.addresses import SlotPath
from policy.errors import SlotfsError, UsageError
from policy.notes.secrets import masked
from policy.text import count
from policy.units import show_time
from policy.versions import Diff, version_number


@Command("History", for_agents=True)
async def diff(
    call: Call,
    path: str | None = ANY_PATH,
    version: str | None = option("--version", "V", "The older side. By default the previous content."),
    to: str | None = option("--to", "V", "The newer side. By default the file."),
    run: str | None = OF_RUN,
    since: str | None = SINCE,
    as_json: bool = AS_JSON,
) -> None:
    """Show the lines that this project's memory gained and lost this week, or how one file or run changed it.

    Example: slotfs diff --since 2d
    """
    if sum(map(bool, (run, since, version or to))) > 1:
        raise UsageError("Choose one: --run, --since, or --version and --to.")
    core, sight = call.core, await sight_of(call)
    mission = await project_named_by(call, path) if path else None
    mission = mission if sight.mission in (None, mission) else None
    place = await in_memory(call, path) if path and not mission else None
    is_whole_past = not place or sight.is_private(str(place))
    if run:
        author = await find_author(call, run, mission, only_in=sight.mission)
        diffs = await reverting.diff_run(core, author, place, mask=bool(sight.mission))
        diffs = [one for one in diffs if sight.has(one.path)]
    elif not (version or to) and (
        since or not place or not is_whole_past or stat.S_ISDIR(await mode_at(call, place))
    ):
        memories = () if place else core.slots.of_mission(await call.mission(mission))
        within = [place] if place else [SlotPath(address) for address in memories if address.traits.writable]
        start = start_of(since or "1w", call.zone)
        await core[History].catch_up()
        week = await core[History].read(lambda db: work_since(db, core.store, within, start, sight.memories))
        week = sight.of_week(week)
        await (call.render(call.out_json, week) if as_json else call.render(_print_work, call, week, start))
        await sight.warn_of_unusable(call, place.slot if place else None)
        return
    elif not is_whole_past:
        raise UsageError(
            f"Other projects share {path}, so only the owner sees its versions. Drop that option."
        )
    elif place:
        diffs = [await reverting.diff_file(core, place, version_number(version), version_number(to))]
        if sight.mission is not None and await core[History].read(lambda db: _has_secret(db, diffs[0])):
            raise SlotfsError(f"That version holds a secret. `slotfs diff {path} --since 1w` masks it.")
    else:
        raise UsageError("--version and --to compare one file. Name its PATH.")
    if as_json:
        await call.render(call.out_json, [entry._asdict() for entry in diffs])
    else:
        await call.render(call.out_lines, "".join(entry.diff for entry in diffs))


def _has_secret(db: Database, diff: Diff) -> bool:
    contents = (
        queries.content_of_version(db, number) for number in (diff.old_version, diff.new_version) if number
    )
    return any(content and masked(content) != content for content in contents)


def _print_work(call: Call, week: list[Work], start: float) -> None:
    zone = call.zone
    for work in week:
        call.out(work.describe(zone))
        for change in work.changes:
            call.out(*(f"  {line}" for line in (f"{change.path}, {change.action}", *change.shown())))
        call.out("")
    changed = count(len({change.path for work in week for change in work.changes}), "file")
    call.out(f"{changed} changed since {local_time(show_time(start), zone)}")
