"""The requests by which the owner looks after projects, and asks what their agents have learned."""

from msgspec import Struct

from fsmount.protocol import Request, Text
from policy.addresses import Address
from policy.notes.outdated import Gone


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


class ListGone(Request[dict[str, Gone]]):
    """The paths that have left the repository of this memory's project."""

    slot: Address
