"""What a hook, an MCP server and `agent` ask for: the text that a conversation is given."""

from fsmount.cli.requests import Count, Json, Request, Text
from fsmount.programs.hooks import Moment


class Hook(Request[Json]):
    """What an agent program's hook was given. The reply is what it prints."""

    for_agents, is_attributed = True, False
    program: Text
    moment: Moment
    given: Json
    parent: Count = 0
    """The process that has run the hook, past the shell of its line."""
    is_installed: bool = False
    """Whether there was such a shell. Then the `parent` is the program, whatever its name."""
    deadline: float = 0
    """On the monotonic clock. A later reply reaches nobody."""
    has_context: bool = False
    """Whether `slotfs agent` has put the context into the program's own prompt."""
    compactions: Count | None = None
    """So far. If these are needed and None, the reply is `{"count": MARK}`, and the hook has to ask again."""
    can_wait: bool = False
    """Whether it will ask again with a later deadline, if the reply is `{"wait": true}`."""
    commands: tuple[Text, ...] = ()
    """The path of the hook's slotfs, and then of each on its PATH. Empty in a run, which has `slotfs`."""


class GetContext(Request[str]):
    """Of the sender's run, without the notes that its program loads by itself."""


class GetInstructions(Request[str]):
    """For an MCP server that has these `tools`."""

    for_agents = True
    tools: list[str]
    notice: str | None
    has_context: bool
