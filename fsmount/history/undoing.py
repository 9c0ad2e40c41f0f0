"""Working out how to take back all that one run did."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from fsmount.history.plans import CannotUndo, Change, Plan, Timeline
from fsmount.history.steps import Step, Trail, append_series
from fsmount.history.weave import Line, Revision, Weave
from policy.addresses import SlotPath
from policy.edits import Kind, State, in_working_order
from policy.versions import Action, Gap, Version, is_one_save, repository_of

_DELETED = "it has been deleted since, and stays so"
_CHANGED = "it has been changed since, and is too large to merge"


def plan_undo(trail: Trail, timeline: Timeline) -> Plan:
    """A path that cannot be taken back is refused, and the rest go on."""
    plan, changes = Plan([], {}, {}, []), []
    by_place: dict[SlotPath, list[Step]] = defaultdict(list)
    for step in trail.steps():
        if not trail.undone_at(step.after):
            by_place[step.place_now].append(step)
    for place, steps in by_place.items():
        try:
            wanted = now = timeline.present(place)
            for own, lineage in reversed(list(trail.lineages(steps))):
                wanted, notice = _Undoing(trail, timeline, own, lineage).taken_back(wanted)
                plan.notices.update({place: notice} if notice else {})
        except CannotUndo as reason:
            plan.refused[place] = str(reason)
            continue
        if wanted != now:
            changes.append(Change(place, now, wanted))
        elif any(step.effect or step.first.action is Action.OBSERVED for step in steps):
            plan.unchanged.append(place)
    _keep_both_ends_of_refused_moves((v for v in trail.versions if v.author == trail.author), plan)
    changes = _with_whole_repositories(changes, plan)
    _add_in_order(plan, (change for change in changes if change.place not in plan.refused), timeline)
    return plan


def _with_whole_repositories(changes: Sequence[Change], plan: Plan) -> list[Change]:
    """A `.git` folder goes back whole or not at all. While it stays, so do the objects in it."""
    changed_since = {_repository(place) for place in (*plan.refused, *plan.notices)}
    removed = {change.place for change in changes if change.new is None}
    for reasons in (plan.refused, plan.notices):
        for place in list(reasons):
            if repository := _repository(place):
                del reasons[place]
                plan.refused[repository] = "the repository cannot go back as a whole; use git there"
    plan.unchanged[:] = [
        place for place in plan.unchanged if _repository(place) not in changed_since - {None}
    ]

    def is_made(change: Change) -> bool:
        if (repository := _repository(change.place)) is None:
            return True
        is_object = "/objects/" in change.place.path.removeprefix(repository.path)
        return repository not in changed_since and (
            bool(change.new) or repository in removed or not is_object
        )

    return list(filter(is_made, changes))


def _repository(place: SlotPath) -> SlotPath | None:
    return SlotPath(place.slot, path) if (path := repository_of(place.path)) else None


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
    for change in in_working_order(changes, lambda change: change.place):
        place, old, new = change
        try:
            goes = old and old.kind is Kind.FOLDER and not (new and new.kind is Kind.FOLDER)
            names = timeline.names(place) if goes else ()
        except CannotUndo as reason:
            plan.refused[place] = str(reason)
            continue
        if all(place / name in removed for name in names):
            plan.changes.append(change)
            removed.add(place)
        else:
            (plan.refused if new else plan.notices)[place] = "the folder stays, since it holds other files"


class _Undoing:
    """Of some steps in the life of one file, folder or link. `lineage` has its versions, under any name."""

    def __init__(
        self, trail: Trail, timeline: Timeline, steps: Sequence[Step], lineage: Sequence[Version]
    ) -> None:
        self._trail, self._timeline, self._steps, self._lineage = trail, timeline, steps, lineage

    def taken_back(self, now: State | None) -> tuple[State | None, str]:
        """With what to tell the user. Raises CannotUndo."""
        steps, notice = self._steps, ""
        if steps[0].before is None and steps[0].first.action not in (Action.CREATE, Action.MOVE_IN):
            raise CannotUndo("history no longer has what was there before")
        ends = (
            version for step in steps for version in (step.before, step.after) if version and version.kind
        )
        is_text = all(v.kind is Kind.FILE and v.content for v in ends) and (now is None or _is_text(now))
        is_text = is_text and not repository_of(steps[0].place_now.path)  # Git's own files cannot be merged.
        # If nothing has happened since, the old content is the answer, and no line needs following.
        is_plain = len(steps) == 1 and steps[0].after == self._trail.latest_bearing_on(self._lineage)
        is_plain = is_plain and not steps[0].spans and now == self._timeline.state(steps[0].after)
        if is_text and not is_plain and (weave := self._woven(now)) is not None:
            return self._text_taken_back(weave, now)
        for step in reversed(steps):
            now, notice = self._swapped_back(step, now) if step.effect else (now, notice)
        return now, notice

    def _swapped_back(self, step: Step, now: State | None) -> tuple[State | None, str]:
        """For what cannot be merged."""
        earlier = self._trail.standing_before(step)
        before, after = self._timeline.state(earlier), self._timeline.state(step.after)
        is_latest = step.after == self._lineage[-1]
        if step.after.gap is Gap.REDACTED and is_latest:
            after = now
        if before is None and now is None:
            return None, "" if is_latest else _DELETED
        if earlier is not None and earlier.missing:
            raise CannotUndo(f"history does not have what was there before ({earlier.gap})")
        if any(state is not None and not state.is_known for state in (after, now)):
            missing = step.after.missing
            raise CannotUndo(f"history does not have its content ({missing})" if missing else _CHANGED)
        if now == after or before in (after, now):
            return before if now == after else now, ""
        if now is None:
            return None, _DELETED
        if len({state.kind for state in (before, after, now) if state}) > 1 or now.kind is Kind.LINK:
            raise CannotUndo("it has been replaced since")
        if now.kind is Kind.FILE and not (
            after and after.content in (now.content, before and before.content)
        ):
            raise CannotUndo(_CHANGED if now.large else "it is not text, and has been changed since")
        content = before.content if before and after and after.content == now.content else now.content
        return before and State(now.kind, self._mode(now), *content), ""

    def _mode(self, now: State | None) -> int:
        mode = now and now.mode
        for step in reversed(self._steps):
            before = self._trail.standing_before(step)
            if before and before.kind and (mode is None or (step.after.kind and step.after.mode == mode)):
                mode = before.mode
        return mode or 0

    def _text_taken_back(self, weave: Weave, now: State | None) -> tuple[State | None, str]:
        trail, by_id = self._trail, {version.id: version for version in self._lineage}
        if now is None and self._steps[-1].after.kind:
            return None, _DELETED

        def is_withdrawn(line: Line) -> bool:
            writers = (by_id[number] for number in (line.origin, line.added_by) if number in by_id)
            return any(trail.undone_at(version) > line.added_by for version in writers)

        # A file that comes back as a whole does so without what undone runs did to it.
        undone = {number for number, version in by_id.items() if now is None and trail.undone_at(version)}
        text, notice = weave.without_own(is_withdrawn, undone)
        before = trail.standing_before(self._steps[0])
        return (State(Kind.FILE, self._mode(now), text) if text or (before and before.kind) else None), notice

    def _woven(self, now: State | None) -> Weave | None:
        """None if the steps turn out not to be changes of a text."""
        weave, own = Weave(self._steps[0].place_now.path), self._trail.versions_of(self._steps, self._lineage)
        by_run: dict[str | None, set[int]] = defaultdict(set)
        for at, (version, text, is_added) in enumerate(self._texts(own)):
            if b"\0" in text and (version.id in own or not at):
                return None
            author, is_base = version.author, not at and version.id not in own
            revision = Revision(
                0 if is_base else version.id, version.id in own, author.revives, by_run[author.reverts]
            )
            (weave.append if is_added else weave.write)(revision, text)
            by_run[author.name].add(version.id)
        weave.write(Revision(2**63), (now and now.data) or b"")
        return weave

    def _texts(self, own: set[int]) -> Iterator[tuple[Version, bytes, bool]]:
        """Each version's text, or with True what it added. A series of appends is read once."""
        saved_over = {v.id for v, later in pairwise(self._lineage) if not v.size and is_one_save(v, later)}
        for whole in append_series(self._lineage, self._trail.bases):
            series = [v for v in whole if not v.gap and (v.id in own or v.id not in saved_over)]
            state = self._timeline.state(series[-1]) if series else None
            text = (state and state.text) or b""
            yield from ((version, text[: version.size], False) for version in series[:1])
            for earlier, version in pairwise(series):
                yield version, text[earlier.size : version.size], True


def _is_text(state: State) -> bool:
    return state.text is not None and b"\0" not in state.text
