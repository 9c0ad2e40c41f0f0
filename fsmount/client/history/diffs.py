"""Showing a change as a unified diff."""

import difflib
import re
from typing import NamedTuple

from fsmount.client.history.archive import Archive, pick, version_number
from fsmount.client.history.restore import previous
from fsmount.client.history.states import Change, State, read_state
from fsmount.client.paths import Place
from policy.errors import UsageError
from policy.names import is_within
from policy.text import printable
from policy.undoing import Step, steps_of
from policy.versions import Kind, Version, is_transient


class Diff(NamedTuple):
    path: str
    old_version: int | None
    new_version: int | None
    """None: the file as it is now."""
    diff: str


def diff_of_file(archive: Archive, place: Place, old: str | None, new: str | None) -> Diff:
    archive.refuse_unmounted(place.slot)
    versions = archive.versions(place)
    newer = pick(versions, place, version_number(new)) if new else None
    state = archive.state(newer) if newer else read_state(place, archive.largest_file[place.slot])
    if state and state.kind is Kind.FOLDER:
        raise UsageError(f"{place} is a folder. Name a file; `slotfs log {place}` shows which have changed.")
    if state is None and not versions:
        raise UsageError(f"There is no {place}, now or in history. Check the path.")
    earlier = [version for version in versions if newer is None or version.id < newer.id]
    older = pick(versions, place, version_number(old)) if old else previous(archive, place, earlier, state)
    return _between(Change(place, archive.state(older), state), older, newer)


def steps_of_run(archive: Archive, run: str) -> list[Step]:
    steps = steps_of(*archive.trail(run))
    return [step for step in steps if step.effect and not is_transient(step.after.path)]


def diffs_of_run(archive: Archive, run: str, within: Place | None = None) -> list[Diff]:
    diffs = []
    for step in steps_of_run(archive, run):
        place = archive.place(step.after.slot, step.after.path)
        if within is None or is_within(str(place), str(within)):
            change = Change(place, archive.state(step.before), archive.state(step.after))
            diffs.append(_between(change, step.before, step.after))
    return diffs


def _between(change: Change, old: Version | None, new: Version | None) -> Diff:
    labels = [f"(version {version.id})" if version else "(now)" for version in (old, new)]
    return Diff(str(change.place), old and old.id, new and new.id, render_diff(change, *labels))


def render_diff(change: Change, old_label: str = "", new_label: str = "") -> str:
    place, old, new = change
    names = [
        printable(f"{place} {label}".rstrip()) if state else "/dev/null"
        for state, label in ((old, old_label), (new, new_label))
    ]
    heading = f"--- {names[0]}\n+++ {names[1]}\n"
    if old and new and old.mode != new.mode:
        heading += f"mode {old.mode:o} -> {new.mode:o}\n"
    for state in filter(None, (new, old)):
        if state.kind is Kind.FOLDER:
            return heading + "(a folder)\n"
        if state.data is None:
            return heading + "(history does not have this content)\n"
        if b"\0" in state.data:
            return heading + "(not text)\n"
    hunks = list(difflib.unified_diff(_lines(old), _lines(new)))[2:]
    return heading + "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in hunks
    )


def _lines(state: State | None) -> list[str]:
    text = (state.data or b"").decode(errors="surrogateescape") if state else ""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
