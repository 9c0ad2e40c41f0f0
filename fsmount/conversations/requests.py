"""What an import asks of the daemon."""

from fsmount.cli.requests import Request


class GetLifetime(Request[float | None]):
    """Of a mission's conversations, in seconds. None if it keeps none."""

    mission: str


class ListConversations(Request[list[str]]):
    """The ids that the hooks of the sender's run have reported."""


class IndexConversations(Request[None]):
    """The reply comes once all that was imported can be found."""
