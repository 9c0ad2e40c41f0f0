"""Working out how to take back all that one run did."""

import os
from typing import NamedTuple

from fsmount.client.history.archive import Archive
from fsmount.client.history.merging import merge
from fsmount.client.history.states import Change, State, in_working_order, read_state
from fsmount.client.paths import Place
from policy.undoing import CannotUndo, Step, steps_of, take_back
from policy.versions import Action, Gap, Kind


class Plan(NamedTuple):
    changes: list[Change]
    refused: dict[Place, str]
    """Left as they are, with the reason."""
    remarks: dict[Place, str]


def plan_undo(archive: Archive, run: str) -> Plan:
    plan = Plan([], {}, {})
    found: dict[Place, State | None] = {}
    wanted: dict[Place, State | None] = {}
    for step in reversed(steps_of(*archive.trail(run))):
        place = archive.place(step.after.slot, step.path_now)
        if place.slot not in archive.largest_file:
            plan.refused[place] = "its memory is no longer in the config"
        if place in plan.refused or step.is_undone:
            continue
        if place not in found:
            found[place] = wanted[place] = read_state(place, archive.largest_file[place.slot])
        try:
            wanted[place], remark = _reversed(archive, step, wanted[place])
        except CannotUndo as reason:
            plan.refused[place] = str(reason)
        else:
            plan.remarks.update({place: remark} if remark else {})
    _keep_both_ends_of_refused_moves(archive, run, plan)
    changes = [
        Change(p, found[p], new) for p, new in wanted.items() if new != found[p] and p not in plan.refused
    ]
    removed: set[str] = set()
    for change in in_working_order(changes):
        place, old, new = change
        if (
            old
            and old.kind is Kind.FOLDER
            and not new
            and any(f"{place.real}/{name}" not in removed for name in os.listdir(place.real))
        ):
            plan.remarks[place] = "the folder stays, since it holds other files"
            continue
        plan.changes.append(change)
        removed.add(place.real)
    return plan


def _keep_both_ends_of_refused_moves(archive: Archive, run: str, plan: Plan) -> None:
    """A file that cannot get its old name back must not lose its new one."""
    for version in archive.versions(None, run) if plan.refused else ():
        is_stuck = archive.place(version.slot, version.path) in plan.refused
        if is_stuck and version.action is Action.MOVE_OUT and version.other:
            reason = f"it cannot go back to {version.path}"
            plan.refused.setdefault(archive.place(version.slot, version.other), reason)


def _reversed(archive: Archive, step: Step, now: State | None) -> tuple[State | None, str]:
    if step.before is None and step.first.action not in (Action.CREATE, Action.MOVE_IN):
        raise CannotUndo("history no longer has what was there before")
    before, after = archive.state(step.before), archive.state(step.after)
    if step.after.gap is Gap.REDACTED and step.is_latest:
        after = now
    if before is None and now is None:
        return None, ""
    if step.before is not None and step.before.gap:
        raise CannotUndo(f"history does not have what was there before ({step.before.gap})")
    if any(state is not None and not state.is_known for state in (after, now)):
        raise CannotUndo(f"history does not have its content ({step.after.gap or Gap.TOO_LARGE})")
    if now == after:
        return before, ""
    if before in (after, now):
        return now, ""
    if now is None:
        return None, "it has been deleted since, and stays so"
    if len({state.kind for state in (before, after, now) if state}) > 1 or now.kind is Kind.LINK:
        raise CannotUndo("it has been replaced since")
    mode = before.mode if before and after and after.mode == now.mode else now.mode
    if now.kind is Kind.FOLDER:
        return before and now._replace(mode=mode), ""
    old, new, current = (state.data or b"" if state else b"" for state in (before, after, now))
    text, remark = take_back(step.path_now, old, new, current, merge)
    return (State(Kind.FILE, mode, text) if text or before else None), remark
