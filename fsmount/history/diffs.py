"""Showing a change as a unified diff."""

import re
from collections.abc import Sequence

import patiencediff

from fsmount.history.plans import Change, Timeline
from fsmount.history.restoring import pick, previous
from fsmount.history.steps import Step
from policy.addresses import SlotPath
from policy.edits import Kind, State
from policy.errors import UsageError
from policy.notes.secrets import masked
from policy.text import printable
from policy.versions import Diff, Version


def diff_of_file(
    timeline: Timeline, place: SlotPath, versions: Sequence[Version], old: int | None, new: int | None
) -> Diff:
    newer = None if new is None else pick(versions, place, new)
    state = timeline.state(newer) if newer else timeline.present(place)
    if state and state.kind is Kind.FOLDER:
        raise UsageError(f"{place} is a folder. Name a file; `slotfs log {place}` shows which have changed.")
    if state is None and not versions:
        raise UsageError(f"There is no {place}, now or in history. Check the path.")
    earlier = [
        version for version in versions if version.place == place and (not newer or version.id < newer.id)
    ]
    older = previous(earlier, state, timeline) if old is None else pick(versions, place, old)
    return _between(Change(place, timeline.state(older), state), older, newer)


def diff_of_step(timeline: Timeline, step: Step, *, mask: bool) -> Diff:
    before = after = timeline.state(step.after)
    if step.spans and after and after.data is not None:
        starts, ends = zip(*step.spans, strict=True)
        others = zip((0, *ends), (*starts, None), strict=True)
        before = after._replace(data=b"".join(after.data[start:end] for start, end in others))
    else:
        before = timeline.state(step.before)
    change = Change(step.after.place, before, after)
    return _between(without_secrets(change) if mask else change, step.before, step.after)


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
        if state.large:
            return heading + "(too large to compare)\n"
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
