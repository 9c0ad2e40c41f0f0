"""Printing versions and plans."""

from collections.abc import Sequence

from fsmount.cli.output import err, out, out_json, out_lines, out_table
from fsmount.client.history.applying import Outcome
from fsmount.client.history.diffs import render_diff
from fsmount.client.paths import FolderOf
from fsmount.client.rpc import warnings_in
from policy.errors import SlotfsError
from policy.history.plans import Change, Plan
from policy.history.versions import Action, Kind, Version
from policy.text import count
from policy.units import show_size, show_time


def print_versions(versions: Sequence[Version], *, as_json: bool) -> None:
    if as_json:
        out_json([_version_json(version) for version in versions])
    elif versions:
        out_table(
            ("VERSION", "TIME", "BY", "ACTION", "SIZE", "PATH"),
            [
                (v.id, show_time(v.time), v.author, v.action, _size(v), f"{v.place}{_other_end(v)}")
                for v in versions
            ],
        )
    else:
        out("No versions")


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


def print_plan(plan: Plan, *, as_json: bool) -> None:
    if as_json:
        out_json(_plan_json(plan, None))
        return
    out_lines("".join(map(render_diff, plan.changes)))
    for place, reason in plan.refused.items():
        out(f"{place} cannot be taken back: {reason}")


def _plan_json(plan: Plan, run: str | None) -> dict[str, object]:
    return {
        "run": run,
        "changes": [
            {"path": str(c.place), "action": _verb(c).lower(), "diff": render_diff(c)} for c in plan.changes
        ],
        "refused": {str(place): reason for place, reason in plan.refused.items()},
        "remarks": {str(place): notice for place, notice in plan.notices.items()},
    }


def _verb(change: Change) -> str:
    return "Restored" if change.new else "Removed"


def print_outcome(outcome: Outcome, folder_of: FolderOf, *, as_json: bool) -> None:
    """Raises SlotfsError afterwards if anything was left."""
    run, done = outcome
    if as_json:
        out_json(_plan_json(done, run))
    else:
        for change in done.changes:
            out(f"{_verb(change)} {change.place}")
        for place, notice in done.notices.items():
            out(f"{place}: {notice}")
        out(f"To take this back: slotfs undo --run {run}" if done.changes else "Nothing needed changing")
    for folder in sorted({folder_of(change.place.slot) for change in done.changes}):
        for warning in warnings_in(folder):
            err(f"Warning: {warning}")
    for place, why in done.refused.items():
        err(f"Left {place} as it is: {why}")
    if done.refused:
        raise SlotfsError(
            f"{count(len(done.refused), 'path')} left unchanged."
            " Use `log`, `diff` and `restore --version` there."
        )
