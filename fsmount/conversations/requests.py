"""What an import asks of the daemon."""

from fsmount.cli.requests import Request


class ListLifetimes(Request[dict[str, float | None]]):
    """Of each mission's conversations, in seconds. None for a mission that keeps none."""


class IndexConversations(Request[None]):
    """The reply comes once all that was imported can be found."""
