"""The owner's requests about sharing a memory with a team."""

from msgspec import Struct

from fsmount.protocol.base import Request, Text
from policy.addresses import Address


class Place(Struct):
    """Where a remote memory is, as the sender has been told."""

    settings: dict[str, Text]
    """Of its `backend` block: `url` or `url_env`, and perhaps `key_file` or `key_env`."""
    variables: dict[str, Text]
    """The sender's environment."""


class Share(Request[list[str]]):
    """The reply is what to print, as for the next two."""

    slot: Address
    place: Place


class Join(Request[list[str]]):
    slot: Text
    place: Place
    key: Text | None
    folder: Text | None
    """The top of the sender's clone, if that is to get the memory."""


class Rekey(Request[list[str]]):
    is_repeatable = False
    slot: Text


class TakeVariables(Request[None]):
    """For the remote memories that cannot be used: take their address, key and password from these."""

    variables: dict[str, Text]


class ListUnusable(Request[dict[Address, str]]):
    """The remote memories, all or those named, that cannot be used just now, each with cause and remedy.

    It asks no server. Only while a memory is first connecting does it wait, five seconds at most.
    """

    mission: Text | None = None
    slot: Address | None = None
