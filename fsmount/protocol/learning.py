"""Requests about proposals and clean-ups."""

from msgspec import Struct

from fsmount.learning.proposals import Submission, TextEdit, Verdict
from fsmount.protocol.base import WAITING, Name, Request, Text
from fsmount.protocol.runs import RunInfo
from policy.addresses import Address
from policy.notes.warnings import NoteWarning


class ListProposals(Request[list[Submission]]):
    """Oldest first, decided ones too."""


class Decide(Request[None]):
    submission: Text
    verdict: Verdict


class Accept(Request[list[NoteWarning]]):
    """The reply has the warnings that then stand in its memory."""

    id: Name
    submission: Text
    wording: Text | None


class Proposed(Struct):
    submission: Submission
    replaced: list[Submission]
    is_waiting: bool = False
    """Whether it is on this machine alone, for lack of a connection."""

    def __str__(self) -> str:
        rule = "A run has one proposal for each memory, so that one is kept as rejected"
        replaced = "".join(f"It replaces {earlier}. {rule}.\n" for earlier in self.replaced)
        return f"Waiting for review: {self.submission}\n{replaced}" + f"{WAITING}\n" * self.is_waiting


class ProposeForRun(Request[Proposed | None]):
    run: Text
    slot: Address
    output: bytes
    """What a retro's command printed."""


class StartTidy(Request[RunInfo]):
    """From now on the sender and its descendants may read the mission's memories, and change nothing."""

    mission: Text


class ProposeEdits(Request[Submission]):
    """For the clean-up that the sender has started."""

    slot: Address
    edits: list[TextEdit]


class Usage(Struct):
    since: float
    """Uses before this time are not known."""
    last: dict[str, float]


class GetUsage(Request[Usage]):
    """When a run last read these notes, was given them, or recalled them."""

    slot: Address
