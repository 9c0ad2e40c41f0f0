"""Requests about missions and runs."""

from msgspec import Struct

from fsmount.programs.hooks import Moment
from fsmount.protocol.base import Audience, Count, Json, Request, Text
from fsmount.protocol.mount import RunSummary
from policy.addresses import Address
from policy.notes.warnings import NoteWarning
from policy.runs.sandbox import SandboxSettings, Secrets


class ChooseMission(Request[str]):
    mission: Text | None
    run: Text | None
    folder: Text | None
    """The sender's working folder."""


class FindProject(Request[str | None]):
    folder: Text | None


class Initialised(Struct):
    mission: str
    file: str
    """The config file that declares the project."""
    is_new: bool


class InitProject(Request[Initialised]):
    folder: Text
    name: Text | None


class MissionSlots(Struct):
    memories: list[Address]
    has_scratchpad: bool
    read_only: list[Address] = []
    """Its packets and its conversations."""


class ListSlots(Request[MissionSlots]):
    mission: Text


class HiddenPaths(Struct):
    """What a sandbox must not show."""

    home: str
    config: str
    config_files: list[str]
    config_texts: list[str]
    secrets: Secrets
    packets: list[str] = []
    """Their folders."""


class SandboxInfo(Struct):
    settings: SandboxSettings
    hidden: HiddenPaths
    config_error: str | None


class DescribeSandbox(Request[SandboxInfo]):
    mission: Text


class RunInfo(Struct):
    mission: str
    id: str
    slots: list[Address]
    expires: str | None = None
    links: str = ""
    """Where its slots are linked when it has no sandbox."""
    unwritable: list[Address] = []
    """Those of its slots in which it can make no file just now."""


class StartRun(Request[RunInfo]):
    mission: Text
    name: Text
    """The sender makes up a new run's id, so that a request that is sent again starts no second run."""
    program: Text | None
    """If there is one, the sender and its descendants are the run."""
    folder: Text | None
    writable: list[Text]
    """What its sandbox can change."""
    is_conversation: bool = False


class Hook(Request[Json]):
    """What an agent program's hook was given. The reply is what it prints."""

    audience = Audience.STRANGER
    program: Text
    moment: Moment
    deadline: float
    """On the monotonic clock. A later reply reaches nobody."""
    has_context: bool
    """Whether `slotfs agent` has put the context into the program's own prompt."""
    compactions: int | None
    """So far. If these are needed and None, the reply is `{"count": MARK}`, and the hook has to ask again."""
    given: Json


class StartRetro(Request[RunInfo]):
    """From now on the sender and its descendants may read the run's slots, and change nothing."""

    run: Text


class EndRun(Request[list[NoteWarning]]):
    """The reply has the warnings that stand in these slots."""

    slots: list[Address]
    exit_status: Count


class ListRuns(Request[list[RunSummary]]):
    """Newest first: all, or the one of this name."""

    run: Text | None
