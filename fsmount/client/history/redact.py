"""Working out what a redaction takes, and what it leaves."""

from typing import NamedTuple

from fsmount.client.history.archive import Archive, pick, version_number
from fsmount.client.history.states import read_state
from fsmount.client.paths import Place
from policy.errors import SlotfsError
from policy.versions import Version


class Redaction(NamedTuple):
    place: Place
    number: int | None
    versions: list[Version]
    still_in: list[str]
    """Files that have one of those contents now. Their next change would bring it back into history."""


def plan_redaction(archive: Archive, place: Place, version: str | None) -> Redaction:
    known = archive.versions(place)
    if not known:
        raise SlotfsError(f"History has nothing of {place}. `slotfs log {place.slot}` shows what it has.")
    number = pick(known, place, version_number(version)).id if version else None
    versions = archive.redact(place, number, dry_run=True)
    still_in = []
    for last in {
        version.address: version for version in versions if version.slot in archive.largest_file
    }.values():
        now = read_state(archive.place(last.slot, last.path), archive.largest_file[last.slot])
        if now and now.data and (then := archive.state(last)) and then.data and then.data in now.data:
            still_in.append(last.address)
    return Redaction(place, number, versions, still_in)
