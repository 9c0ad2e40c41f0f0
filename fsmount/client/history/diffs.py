"""Showing a change as a unified diff."""

import re
from typing import NamedTuple

import patiencediff

from fsmount.client.history.queries import HistoryClient, version_number
from policy.addresses import SlotPath
from policy.errors import UsageError
from policy.history.plans import Change, State
from policy.history.restoring import pick, previous
from policy.history.steps import Step
from policy.history.undoing import states_around
from policy.history.versions import Kind, Version
from policy.names import is_within
from policy.notes.secrets import masked
from policy.text import printable


class Diff(NamedTuple):
    path: str
    old_version: int | None
    new_version: int | None
    """None: the file as it is now."""
    diff: str


def diff_of_file(history: HistoryClient, place: SlotPath, old: str | None, new: str | None) -> Diff:
    history.refuse_unmounted(place.slot)
    versions = history.versions(place)
    newer = pick(versions, place, version_number(new)) if new else None
    state = history.state(newer) if newer else history.present(place)
    if state and state.kind is Kind.FOLDER:
        raise UsageError(f"{place} is a folder. Name a file; `slotfs log {place}` shows which have changed.")
    if state is None and not versions:
        raise UsageError(f"There is no {place}, now or in history. Check the path.")
    earlier = [
        version for version in versions if version.place == place and (not newer or version.id < newer.id)
    ]
    older = pick(versions, place, version_number(old)) if old else previous(earlier, state, history)
    return _between(Change(place, history.state(older), state), older, newer)


def steps_of_run(history: HistoryClient, run: str) -> list[Step]:
    """Those that had an effect."""
    return [step for step in history.trail(run).steps() if step.effect]


def diffs_of_run(
    history: HistoryClient, run: str, within: SlotPath | None = None, *, mask: bool = False
) -> list[Diff]:
    def change(step: Step) -> Change:
        made, memory = (
            Change(step.after.place, *states_around(step, history)),
            history.memories.get(step.after.slot),
        )
        return without_secrets(made) if mask and (memory is None or memory.scan_secrets) else made

    return [
        _between(change(step), step.before, step.after)
        for step in steps_of_run(history, run)
        if within is None or is_within(str(step.after.place), str(within))
    ]


def without_secrets(change: Change) -> Change:
    """Before it becomes a diff, which may show the middle of a key alone."""
    old, new = (
        state and state._replace(data=state.data and masked(state.data)) for state in (change.old, change.new)
    )
    return Change(change.place, old, new)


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
    matcher = patiencediff.PatienceSequenceMatcher  # difflib's takes the square of the number of changes.
    hunks = list(patiencediff.unified_diff(_lines(old), _lines(new), sequencematcher=matcher))[2:]
    return heading + "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in hunks
    )


def _lines(state: State | None) -> list[str]:
    text = (state.data or b"").decode(errors="surrogateescape") if state else ""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
