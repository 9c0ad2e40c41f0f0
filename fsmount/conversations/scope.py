"""What an import takes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fsmount.conversations.attribution import Span


class Scope(NamedTuple):
    mission_of: Callable[[str, float], str | None]
    """A folder's, at some time."""
    lifetime_of: Callable[[str], float | None]
    """A mission's conversations', in seconds. None if it keeps none."""
    mission: str | None = None
    """Only this one's."""
    span: Span | None = None
    """Only the conversations of this run, by its program, that have changed since its start."""
    conversation: str = ""
    """Only the one of this id, which a hook has said is the run's of `span`."""
    folders: Sequence[str] = ()
    """Those of projects, as far as they are known."""
    trusted: Sequence[str] = ()
    """Real paths, at or below which the owner vouches for what was held back."""
