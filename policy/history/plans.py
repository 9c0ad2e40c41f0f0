"""What `undo` and `restore` mean to do, and what they may look at to work that out."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from policy.addresses import SlotPath
from policy.history.versions import Kind, Version


class State(NamedTuple):
    """What is at a path."""

    kind: Kind
    mode: int
    data: bytes | None = None
    """A file's content or a link's target. None for a folder, and for content that history does not keep."""

    @property
    def is_known(self) -> bool:
        return self.data is not None or self.kind is Kind.FOLDER


class Change(NamedTuple):
    place: SlotPath
    old: State | None
    new: State | None


class Plan(NamedTuple):
    changes: list[Change]
    refused: dict[SlotPath, str]
    """Left as they are, with the reason."""
    notices: dict[SlotPath, str]


class Timeline(Protocol):
    """The past and the present. Reading the present raises CannotUndo for a path that is out of reach."""

    def state(self, version: Version | None) -> State | None: ...

    def present(self, place: SlotPath) -> State | None:
        """What is there now. No link on the way is followed, so nothing is below one."""

    def names(self, folder: SlotPath) -> list[str]: ...


def in_working_order(changes: Iterable[Change]) -> list[Change]:
    """Removals from the bottom up, and then the rest from the top down."""
    ordered = sorted(changes, key=lambda change: by_depth_first(change.place))
    return [change for change in ordered[::-1] if not change.new] + [
        change for change in ordered if change.new
    ]


def by_depth_first(place: SlotPath) -> str:
    """A sort key that puts a folder's contents right after it."""
    return str(place).replace("/", "\0")
