"""Requests about history."""

from msgspec import Struct

from fsmount.protocol.base import Count, Name, Request, Text
from policy.addresses import SlotPath
from policy.notes.warnings import NoteWarning
from policy.versions import Diff, Version


class ListVersions(Request[list[Version]]):
    """The newest `limit`, oldest first."""

    within: SlotPath | None
    run: Text | None = None
    limit: Count | None = None
    tidy: bool = False
    """Leave out what looks like an editor's side file."""


class DiffFile(Request[Diff]):
    place: SlotPath
    old: Count | None
    new: Count | None


class DiffRun(Request[list[Diff]]):
    run: Text
    within: SlotPath | None = None
    mask: bool = False


class ListChanges(Request[list[tuple[str, str]]]):
    """Each path that a run has changed, with `created`, `changed` or `deleted`."""

    run: Text


class ShownChange(Struct):
    path: str
    action: str
    diff: str


class Outcome(Struct):
    run: str | None
    """The id by which it can be undone."""
    changes: list[ShownChange]
    refused: dict[str, str]
    remarks: dict[str, str]
    final: list[str]
    """The files that it replaces, and that are too large for history."""
    warnings: list[NoteWarning]


class Undo(Request[Outcome]):
    id: Name
    dry_run: bool
    run: Text
    only: list[str] | None = None
    """The paths that the user has agreed to."""


class Restore(Request[Outcome]):
    id: Name
    dry_run: bool
    place: SlotPath
    version: Count | None


class RedactionPlan(Struct):
    versions: list[Version]
    still_in: list[SlotPath]
    """Files that have such content now. Their next change would bring it back into history."""


class PlanRedaction(Request[RedactionPlan]):
    within: SlotPath
    version: Count | None


class RedactVersions(Request[list[int]]):
    versions: list[Count]


class TextRedaction(Struct):
    notes: list[SlotPath]
    versions: list[Version]
    proposals: list[str]
    left: list[str]
    """What has the text or may have it, and cannot be changed, each with the remedy."""
    repositories: list[SlotPath]
    """The `.git` folders inside memories."""
    conversations: list[str] = []


class RedactText(Request[TextRedaction]):
    text: bytes
    dry_run: bool
