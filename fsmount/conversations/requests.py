"""What an import asks of the daemon."""

from fsmount.cli.requests import Request


class ListLifetimes(Request[dict[str, float | None]]):
    """Of the conversations of each mission that keeps any, in seconds. None is for ever."""


class ListConversations(Request[list[str]]):
    """The ids that the hooks of the sender's run have reported."""


class IndexConversations(Request[None]):
    """The reply comes once all that was imported can be found."""
