"""Working out what `restore` brings back."""

import contextlib
from collections.abc import Iterator, Sequence

from fsmount.history.plans import CannotUndo, Change, Plan, Timeline
from policy.addresses import SlotPath
from policy.edits import Kind, State, by_depth_first, in_working_order
from policy.errors import SlotfsError
from policy.names import STAGING_PREFIX
from policy.text import count
from policy.versions import SAVE_SECONDS, Action, Version, is_transient, repository_of

_ARRIVALS = (Action.CREATE, Action.MOVE_IN)


def plan_restore(
    place: SlotPath, versions: Sequence[Version], number: int | None, timeline: Timeline
) -> Plan:
    """`versions` are those at or below `place`, oldest first."""
    if not versions:
        raise SlotfsError(f"History has nothing of {place}. `slotfs log {place.slot}` shows what it has.")
    own = [version for version in versions if version.path == place.path and version.kind]
    chosen = [version for version in own if version.id == number] or own
    if not chosen or chosen[-1].kind is Kind.FOLDER:
        return _plan_folder(place, versions, number, timeline)
    try:
        now = timeline.present(place)
    except CannotUndo as reason:
        return Plan([], {place: str(reason)}, {}, [])
    version = previous(own, now, timeline) if number is None else pick(versions, place, number)
    if version is None:
        raise SlotfsError(f"{place} has no earlier version. `slotfs log {place}` shows its history.")
    if version.kind is None:
        raise SlotfsError(f"Version {number} is where {place} was removed. Restore an earlier one.")
    if version.missing:
        raise SlotfsError(
            f"History does not have the content of version {version.id} ({version.gap})."
            " Name another with --version."
        )
    new = timeline.state(version)
    return Plan([Change(place, now, new)] if new != now else [], {}, {}, [])


def pick(versions: Sequence[Version], place: SlotPath, number: int) -> Version:
    for version in versions:
        if version.id == number and version.path == place.path:
            return version
    raise SlotfsError(f"{place} has no version {number}. `slotfs log {place}` shows the ones it has.")


def previous(own: Sequence[Version], now: State | None, timeline: Timeline) -> Version | None:
    """The newest of one path's versions whose content is not what is there `now`."""
    for version in reversed(own):
        if version.kind and version.action is not Action.STRAY:
            state = timeline.state(version)
            if now is None or (state and state.content != now.content):
                return version
    return None


def _plan_folder(
    folder: SlotPath, versions: Sequence[Version], number: int | None, timeline: Timeline
) -> Plan:
    """Nothing that is there now is removed; and without a version, nothing is replaced."""
    if number is not None and all(version.id != number for version in versions):
        raise SlotfsError(f"Nothing in {folder} has a version {number}. `slotfs log {folder}` shows them.")
    # What is staged was never at any path of the user's.
    real = [v for v in versions if v.action is not Action.STRAY and STAGING_PREFIX not in v.path]
    # Git deletes files of its own all the time. So a `.git` that is still there has to be named.
    for repository in {repository_of(version.path) or "" for version in real}:
        with contextlib.suppress(CannotUndo):  # Each of its files is then refused.
            if len(repository) > len(folder.path) and timeline.present(SlotPath(folder.slot, repository)):
                real = [version for version in real if repository_of(version.path) != repository]
    wanted = last_removed(real) if number is None else as_of(real, number)
    plan = Plan([], {}, {}, [])
    for version in sorted(wanted, key=lambda version: by_depth_first(version.path)):
        try:
            now = timeline.present(version.place)
            if now is not None and number is None:
                continue
            if version.missing:
                raise CannotUndo(f"history does not have its content ({version.gap})")
            if (new := timeline.state(version)) != now:
                plan.changes.append(Change(version.place, now, new))
        except CannotUndo as reason:
            plan.refused[version.place] = str(reason)
    if number is None and (earlier := _deleted_besides(real, wanted)):
        plan.notices[folder] = (
            f"{count(earlier, 'other path')} here had been deleted earlier. `slotfs log {folder}` shows the"
            " versions, and --version brings the folder back as of one"
        )
    return plan._replace(changes=in_working_order(plan.changes, lambda change: change.place))


def _deleted_besides(versions: Sequence[Version], wanted: Sequence[Version]) -> int:
    last = {version.path: version for version in versions}
    deleted = {path for path, version in last.items() if version.action is Action.DELETE}
    return sum(not is_transient(path) for path in deleted - {version.path for version in wanted})


def last_removed(versions: Sequence[Version]) -> list[Version]:
    """What the latest removal took, be it one `rm` or a whole `rm -rf`. `versions` are oldest first.

    If that took only what looks like an editor's side files, the removal before it is added.
    """
    ends: dict[str, int] = {}
    for removals in _removals(versions):
        ends = {removal.path: removal.id for removal in reversed(removals)} | ends
        if not all(is_transient(removal.path) for removal in removals):
            break
    return list({v.path: v for v in versions if v.kind is not None and v.id < ends.get(v.path, 0)}.values())


def _removals(versions: Sequence[Version]) -> Iterator[list[Version]]:
    """Each act of removal, newest first: one author's removals in quick succession, and others' amid those.

    What else happens meanwhile does not end it, unless that author made something that it then removed.
    """
    remaining = [version for version in versions if version.action is not Action.OBSERVED]
    while any(version.kind is None for version in remaining):
        act: list[Version] = []
        amid: list[Version] = []
        paths, start = set[str](), len(remaining)
        for index in reversed(range(len(remaining))):
            version = remaining[index]
            is_own = not act or version.author == act[0].author
            if act and (
                act[-1].time - version.time > SAVE_SECONDS
                or (is_own and version.action in _ARRIVALS and version.path in paths)
            ):
                break
            if version.kind is None and is_own:
                act += [*amid, version]
                amid, start = [], index
                paths.add(version.path)
            elif version.kind is None:
                amid.append(version)
        yield act
        del remaining[start:]


def as_of(versions: Sequence[Version], number: int) -> list[Version]:
    """What was there just after version `number`."""
    states: dict[str, Version] = {}
    for version in versions:
        # History first meets a file from the store when it is about to change, but it was there before.
        if version.id <= number or (version.action is Action.OBSERVED and version.path not in states):
            states[version.path] = version
        states.setdefault(version.path, version._replace(kind=None))
    return [version for version in states.values() if version.kind is not None]
