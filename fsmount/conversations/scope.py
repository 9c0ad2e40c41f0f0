"""What an import takes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fsmount.programs.entries import Facts
from policy.callers import Run
from policy.names import is_within


class OfRun(NamedTuple):
    """The conversations of one run."""

    run: Run
    program: str
    conversations: Sequence[str]
    """The ids that its hooks have reported."""
    folder: str = ""
    """Without hooks, it has those that have changed in this folder since its `start`."""
    start: float = 0
    is_sandboxed: bool = False
    """Then it has only transcripts in its mission's home, whatever its hooks have claimed."""

    def may_have(self, path: str, modified: float) -> bool:
        is_named = not self.conversations or any(one[:8] in path for one in self.conversations)
        return is_named and modified >= self.start

    def has(self, conversation: str, folder: str) -> bool:
        return conversation in self.conversations if self.conversations else is_within(folder, self.folder)


class Scope(NamedTuple):
    mission_of: Callable[[str, float], str | None]
    """A folder's, at some time."""
    lifetime_of: Callable[[str], float | None]
    """A mission's conversations', in seconds. None if it keeps none."""
    mission: str | None = None
    """Only this one's."""
    of_run: OfRun | None = None
    """Only these."""
    folders: Sequence[str] = ()
    """Those of projects, as far as they are known."""
    trusted: Sequence[str] = ()
    """Real paths, at or below which the owner vouches for what would be held back."""
    mission_of_removed: Callable[[str, Sequence[Facts]], str | None] = lambda folder, facts: None
    """That of a work tree that is gone, by what its transcripts say of it."""
