"""Working out what `restore` brings back."""

from fsmount.client.history.archive import Archive, pick
from fsmount.client.history.states import Change, State, in_working_order, read_state
from fsmount.client.history.undo import Plan
from fsmount.client.paths import Place
from policy.errors import SlotfsError
from policy.restoring import as_of, last_removed
from policy.versions import Action, Kind, Version


def plan_restore(archive: Archive, place: Place, number: int | None) -> Plan:
    archive.refuse_unmounted(place.slot)
    versions = archive.versions(place)
    if not versions:
        raise SlotfsError(f"History has nothing of {place}. `slotfs log {place.slot}` shows what it has.")
    own = [version for version in versions if version.path == place.path and version.kind]
    chosen = [version for version in own if version.id == number] or own
    now = read_state(place, archive.largest_file[place.slot])
    if not chosen or chosen[-1].kind is Kind.FOLDER:
        return _plan_folder(archive, place, versions, number)
    version = previous(archive, place, own, now) if number is None else pick(versions, place, number)
    if version is None:
        raise SlotfsError(f"{place} has no earlier version. `slotfs log {place}` shows its history.")
    if version.kind is None:
        raise SlotfsError(f"Version {number} is where {place} was removed. Restore an earlier one.")
    if version.gap:
        raise SlotfsError(
            f"History does not have the content of version {version.id} ({version.gap})."
            " Name another with --version."
        )
    new = archive.state(version)
    return Plan([Change(place, now, new)] if new != now else [], {}, {})


def previous(archive: Archive, place: Place, versions: list[Version], now: State | None) -> Version | None:
    """The newest version whose content is not what is there `now`."""
    for version in reversed(versions):
        if version.path != place.path or not version.kind or version.action is Action.STRAY:
            continue
        state = archive.state(version)
        if now is None or (state and state.data != now.data):
            return version
    return None


def _plan_folder(archive: Archive, folder: Place, versions: list[Version], number: int | None) -> Plan:
    """Nothing that is there now is removed; and without a version, nothing is replaced."""
    if number is not None and all(version.id != number for version in versions):
        raise SlotfsError(f"Nothing in {folder} has a version {number}. `slotfs log {folder}` shows them.")
    changes, refused = [], {}
    for version in last_removed(versions) if number is None else as_of(versions, number):
        place = folder._replace(path=version.path)
        now = read_state(place, archive.largest_file[place.slot])
        if now is not None and number is None:
            continue
        if version.gap:
            refused[place] = f"history does not have its content ({version.gap})"
        elif (new := archive.state(version)) != now:
            changes.append(Change(place, now, new))
    return Plan(in_working_order(changes), refused, {})
