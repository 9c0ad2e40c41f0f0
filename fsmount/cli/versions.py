"""Printing versions and plans, and carrying a plan out."""

from collections.abc import Sequence

from fsmount.cli.output import say, say_json, say_lines, say_table, tell
from fsmount.client.history.archive import Archive
from fsmount.client.history.diffs import render_diff
from fsmount.client.history.states import Change, apply
from fsmount.client.history.undo import Plan
from fsmount.client.slots import warnings_in
from policy.errors import SlotfsError
from policy.text import count
from policy.units import show_size, show_time
from policy.versions import Action, Kind, Version


def say_versions(versions: Sequence[Version], *, as_json: bool) -> None:
    if as_json:
        say_json([_version_json(version) for version in versions])
    elif versions:
        say_table(
            ("VERSION", "TIME", "BY", "ACTION", "SIZE", "PATH"),
            [
                (v.id, show_time(v.time), v.author, v.action, _size(v), v.address + _other_end(v))
                for v in versions
            ],
        )
    else:
        say("No versions")


def _size(version: Version) -> str:
    return version.gap or (show_size(version.size) if version.kind is Kind.FILE else version.kind or "")


def _other_end(version: Version) -> str:
    return (
        f" ({'to' if version.action is Action.MOVE_OUT else 'from'} {version.other})" if version.other else ""
    )


def _version_json(version: Version) -> dict[str, object]:
    return {
        "version": version.id,
        "time": show_time(version.time),
        "slot": version.slot,
        "path": version.path,
        "action": version.action,
        "author": version.author.role,
        "mission": version.author.mission,
        "run": version.author.run,
        "kind": version.kind,
        "size": version.size,
        "missing": version.gap,
        "other_path": version.other,
    }


def say_plan(plan: Plan, *, as_json: bool) -> None:
    if as_json:
        say_json(_plan_json(plan, None))
        return
    say_lines("".join(map(render_diff, plan.changes)))
    for place, reason in plan.refused.items():
        say(f"{place} cannot be taken back: {reason}")


def _plan_json(plan: Plan, run: str | None) -> dict[str, object]:
    return {
        "run": run,
        "changes": [
            {"path": str(c.place), "action": _verb(c).lower(), "diff": render_diff(c)} for c in plan.changes
        ],
        "refused": {str(place): reason for place, reason in plan.refused.items()},
        "remarks": {str(place): remark for place, remark in plan.remarks.items()},
    }


def _verb(change: Change) -> str:
    return "Restored" if change.new else "Removed"


def carry_out(archive: Archive, plan: Plan, id_prefix: str, *, as_json: bool) -> None:
    """Does all that it can, and then fails if anything was left."""
    run = archive.act_as(id_prefix) if plan.changes else None
    done = plan._replace(changes=[], refused=dict(plan.refused))
    for change in plan.changes:
        try:
            apply(change, archive.largest_file[change.place.slot])
            done.changes.append(change)
        except SlotfsError as reason:
            done.refused[change.place] = str(reason)
    if as_json:
        say_json(_plan_json(done, run))
    else:
        for change in done.changes:
            say(f"{_verb(change)} {change.place}")
        for place, remark in done.remarks.items():
            say(f"{place}: {remark}")
        say(f"To take this back: slotfs undo --run {run}" if done.changes else "Nothing needed changing")
    for folder in sorted({change.place.folder for change in done.changes}):
        for warning in warnings_in(folder):
            tell(f"Warning: {warning}")
    for place, why in done.refused.items():
        tell(f"Left {place} as it is: {why}")
    if done.refused:
        raise SlotfsError(
            f"{count(len(done.refused), 'path')} left unchanged."
            " Use `log`, `diff` and `restore --version` there."
        )
