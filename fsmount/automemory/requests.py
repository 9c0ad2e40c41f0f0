"""What `agent` and `setup` ask about a program's own notes."""

from fsmount.cli.requests import Request, Text


class OpenAutoMemory(Request[tuple[bool, list[str]]]):
    """Before the sender's run starts the program. Replies whether the memory takes its notes, and notices."""

    program: Text
    is_sandboxed: bool
    is_loaded: bool
    """Whether the program will put their index into its prompt."""


class SyncAutoMemory(Request[None]):
    """Bring the programs' folders up to date."""
