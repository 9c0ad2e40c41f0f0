"""What `learn`, `retro` and `tidy` ask of the daemon while they run git or an agent in the client."""

from msgspec import Struct

from fsmount.cli.requests import Request, Text
from fsmount.learning.proposals import Submission, TextEdit
from fsmount.sandbox.started_run import StartedRun
from policy.addresses import Address


class GitMemory(Struct):
    source: dict[str, str]
    """The fields of its `GitSource`."""
    scans_secrets: bool
    pending: list[Submission]


class ListGitMemories(Request[dict[Address, GitMemory]]):
    pass


class MarkLearned(Request[None]):
    submission: Text


class Briefing(Struct):
    run: StartedRun
    slot: Address
    """The memory that gets the proposal."""
    prompt: str
    others: list[str] = []
    """For a clean-up: the paths in the memory that are no text files, and so are not in the copy."""


class StartRetro(Request[Briefing]):
    """From now on the sender and its descendants may read the run's slots, and change nothing."""

    run: Text
    slot: Text | None
    outcome: Text | None


class StartTidy(Request[Briefing]):
    """Like `StartRetro`. The daemon copies the memory into `folder`, and they may change that."""

    mission: Text | None
    slot: Text | None
    folder: Text


class ProposeLesson(Request[tuple[Submission, list[Submission]] | None]):
    """For the retro that the sender has started. The reply has the proposal, and those that it replaces."""

    slot: Address
    output: bytes


class ProposeEdits(Request[Submission | None]):
    """For the clean-up that the sender has started. It may have none."""

    slot: Address
    edits: list[TextEdit]
    began: float
