"""Working out how to take back all that one run did."""

from collections import defaultdict
from collections.abc import Iterable

from policy.addresses import SlotPath
from policy.history.merging import CannotUndo, Merge, take_back, take_back_appends, without_spans
from policy.history.plans import Change, Plan, State, Timeline, by_depth_first, in_working_order
from policy.history.steps import Step, Trail
from policy.history.versions import Action, Gap, Kind, Version


def plan_undo(trail: Trail, timeline: Timeline, merge: Merge) -> Plan:
    """A path that cannot be taken back is refused, and the rest go on."""
    plan, changes = Plan([], {}, {}), []
    by_place: dict[SlotPath, list[Step]] = defaultdict(list)
    for step in trail.steps():
        if not step.is_undone:
            by_place[step.place_now].append(step)
    # What this run overwrote or deleted comes back, but for the part of a run that was undone meanwhile.
    own = {place: [step.after.id for step in steps] for place, steps in by_place.items()}
    for step, undone_at in trail.steps_of_undone_runs():
        if any(step.after.id < number < undone_at for number in own.get(step.after.place, ())):
            by_place[step.after.place].append(step)
    for place in sorted(by_place, key=by_depth_first):
        try:
            wanted = now = timeline.present(place)
            for step in sorted(by_place[place], key=lambda step: -step.after.id):
                if step.first.author == trail.author:
                    wanted, notice = _reversed(step, wanted, timeline, merge)
                    plan.notices.update({place: notice} if notice else {})
                elif wanted != now:
                    wanted = _without_undone(step, wanted, timeline, merge, plan)
        except CannotUndo as reason:
            plan.refused[place] = str(reason)
        else:
            changes += [Change(place, now, wanted)] if wanted != now else []
    _keep_both_ends_of_refused_moves((v for v in trail.versions if v.author == trail.author), plan)
    _add_in_order(plan, (change for change in changes if change.place not in plan.refused), timeline)
    return plan


def _without_undone(
    step: Step, wanted: State | None, timeline: Timeline, merge: Merge, plan: Plan
) -> State | None:
    try:
        return _reversed(step._replace(is_latest=False), wanted, timeline, merge)[0]
    except CannotUndo:
        if not step.is_undone:
            plan.notices[step.after.place] = f"it may have text of {step.first.author} again"
        return wanted


def _keep_both_ends_of_refused_moves(own: Iterable[Version], plan: Plan) -> None:
    """A file that cannot get its old name back must not lose its new one."""
    for version in own:
        if version.action is Action.MOVE_OUT and version.other and version.place in plan.refused:
            plan.refused.setdefault(
                SlotPath(version.slot, version.other), f"it cannot go back to {version.path}"
            )


def _add_in_order(plan: Plan, changes: Iterable[Change], timeline: Timeline) -> None:
    """A folder goes only if all that is in it does."""
    removed: set[SlotPath] = set()
    for change in in_working_order(changes):
        place, old, new = change
        try:
            names = timeline.names(place) if old and old.kind is Kind.FOLDER and not new else ()
        except CannotUndo as reason:
            plan.refused[place] = str(reason)
            continue
        if any(place / name not in removed for name in names):
            plan.notices[place] = "the folder stays, since it holds other files"
        else:
            plan.changes.append(change)
            removed.add(place)


def states_around(step: Step, timeline: Timeline) -> tuple[State | None, State | None]:
    """The path without the step, and with it."""
    after = timeline.state(step.after)
    if step.spans and after and after.data is not None:
        return after._replace(data=without_spans(after.data, step.spans)), after
    return timeline.state(step.before), after


def _reversed(step: Step, now: State | None, timeline: Timeline, merge: Merge) -> tuple[State | None, str]:
    if step.before is None and step.first.action not in (Action.CREATE, Action.MOVE_IN):
        raise CannotUndo("history no longer has what was there before")
    if step.effect is None:
        return now, ""
    before, after = states_around(step, timeline)
    if step.after.gap is Gap.REDACTED and step.is_latest:
        after = now
    if before is None and now is None:
        return None, "" if step.is_latest else "it has been deleted since, and stays so"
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
    return _merged(step, before, after, now, merge)


def _merged(
    step: Step, before: State | None, after: State | None, now: State, merge: Merge
) -> tuple[State | None, str]:
    """For a path that others have changed since."""
    if len({state.kind for state in (before, after, now) if state}) > 1 or now.kind is Kind.LINK:
        raise CannotUndo("it has been replaced since")
    mode = before.mode if before and after and after.mode == now.mode else now.mode
    if now.kind is Kind.FOLDER:
        return before and now._replace(mode=mode), ""
    old, new, current = (state.data or b"" if state else b"" for state in (before, after, now))
    if step.spans:
        text, notice = take_back_appends(new, step.spans, current)
    else:
        text, notice = take_back(step.place_now.path, old, new, current, merge)
    return (State(Kind.FILE, mode, text) if text or before else None), notice
