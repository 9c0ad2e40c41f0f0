"""What `undo` and `restore` mean to do, and what they may look at to work that out."""

from typing import NamedTuple, Protocol

from policy.addresses import SlotPath
from policy.edits import Edit, State
from policy.errors import SlotfsError
from policy.versions import Version


class CannotUndo(SlotfsError):
    """With the reason."""


class Change(NamedTuple):
    place: SlotPath
    old: State | None
    new: State | None

    @property
    def edit(self) -> Edit:
        """A large content is copied, from a source that goes by the name of its destination."""
        place, old, new = self
        if new and new.large and new.large != (old and old.large):
            return Edit(place.path, old and State(old.kind, old.mode), new, source=place)
        return Edit(place.path, old and old._replace(large=None), new)


class Plan(NamedTuple):
    changes: list[Change]
    refused: dict[SlotPath, str]
    """Left as they are, with the reason."""
    notices: dict[SlotPath, str]
    unchanged: list[SlotPath]
    """Where nothing of the run is left to take back. History notes that, so that it counts as undone."""


class Timeline(Protocol):
    """The past and the present. Reading the present raises CannotUndo for a path that is out of reach."""

    def state(self, version: Version | None) -> State | None: ...

    def present(self, place: SlotPath) -> State | None:
        """What is there now. No link on the way is followed, so nothing is below one."""

    def names(self, folder: SlotPath) -> list[str]: ...
