"""What the commands for history share: options, paths, and printing versions and plans."""

from collections.abc import Sequence

from fsmount.cli.options import PATH_HELP, argument, option
from fsmount.daemon.call import Call
from fsmount.daemon.paths import in_memory, with_lines
from fsmount.history.reverting import Outcome
from policy.addresses import SlotPath
from policy.callers import origin_json
from policy.edits import Kind
from policy.errors import SlotfsError
from policy.text import count
from policy.units import show_size, show_time
from policy.versions import Action, Version

ANY_PATH = argument("[PATH]", PATH_HELP)
OF_RUN = option("--run", "RUN", "Only what this run did.")
VERSION = option("--version", "V", "A number that `log` shows.")


async def in_history(call: Call, given: str) -> SlotPath:
    """A place in a memory, or among the conversations, whose deleted pages have versions."""
    place, _ = await with_lines(call, given)
    return place if place.slot.traits.imported else await in_memory(call, given)


def print_versions(call: Call, versions: Sequence[Version], as_json: bool) -> None:
    if as_json:
        call.out_json([_version_json(version) for version in versions])
    elif versions:
        call.out_table(
            ("VERSION", "TIME", "BY", "ACTION", "SIZE", "PATH"),
            [
                (
                    v.id,
                    show_time(v.time),
                    v.author.at(v.origin),
                    v.action,
                    _size(v),
                    f"{v.place}{_other_end(v)}",
                )
                for v in versions
            ],
        )
    else:
        call.out("No versions")


def _size(version: Version) -> str:
    return version.missing or (show_size(version.size) if version.kind is Kind.FILE else version.kind or "")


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
        "reverts": version.author.reverts,
        "kind": version.kind,
        "size": version.size,
        "missing": version.missing,
        "other_path": version.other,
    } | origin_json(version.origin)


def print_plan(call: Call, plan: Outcome, as_json: bool) -> None:
    if as_json:
        call.out_json({field: getattr(plan, field) for field in ("run", "changes", "refused", "remarks")})
        return
    call.out_lines("".join(change.diff for change in plan.changes))
    for path, reason in plan.refused.items():
        call.out(f"{path} cannot be taken back: {reason}")


def print_outcome(call: Call, done: Outcome, as_json: bool) -> None:
    """Raises SlotfsError afterwards if anything was left."""
    if as_json:
        print_plan(call, done, True)
    else:
        for change in done.changes:
            call.out(f"{change.action.capitalize()} {change.path}")
        for path, notice in done.remarks.items():
            call.out(f"{path}: {notice}")
        nothing = "Nothing was changed" if done.refused else "Nothing needed changing"
        call.out(f"To take this back: slotfs undo --run {done.run}" if done.changes else nothing)
    call.warn(done.warnings)
    for path, why in done.refused.items():
        call.err(f"Left {path} as it is: {why}")
    if done.refused:
        raise SlotfsError(
            f"{count(len(done.refused), 'path')} left unchanged."
            " Use `log`, `diff` and `restore --version` there."
        )
