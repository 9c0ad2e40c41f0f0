"""The requests by which the owner looks after projects, and asks what their agents have learned."""

from msgspec import Struct

from fsmount.history.reports import Trace, Work
from fsmount.notes.outdated import Gone
from fsmount.protocol.base import Count, Request, Text
from policy.addresses import Address, SlotPath


class Linked(Struct):
    mission: str
    file: str
    known_from: str
    """The project's folder that holds the same repository, or held it."""
    has_moved: bool


class LinkProject(Request[Linked | None]):
    """Give a work tree the mission of the project that it is a clone of, or that has moved there.

    The sender holds the store's `init` lock.
    """

    folder: Text
    name: Text | None
    """If given, no other mission will do."""


class RenameProject(Request[None]):
    mission: Text
    name: Text


class RetireProject(Request[list[str]]):
    """The reply has the config files that were put aside."""

    mission: Text


class ListGone(Request[dict[str, Gone]]):
    """The paths that have left the repository of this memory's project."""

    slot: Address


class FindRun(Request[str]):
    """The full name of the run that an id, a unique start of one, or `last` means."""

    given: Text
    folder: Text | None


class ListWork(Request[list[Work]]):
    """What each run did at or below these places, oldest first."""

    within: list[SlotPath]
    since: float
    run: Text | None = None
    mask: bool = False


class TraceLines(Request[list[Trace]]):
    place: SlotPath
    lines: list[Count] | None
    """Their numbers. None stands for all."""


class ListGiven(Request[list[tuple[Address, str, str, int]]]):
    """Each note that has reached a run: its slot and path, `given` or `recalled`, and how many lines."""

    run: Text
