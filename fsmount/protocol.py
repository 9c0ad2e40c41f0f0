"""Every request that a command makes of the daemon, and its reply.

A message is one line of JSON. A request is `[name, fields]`, and a reply is `{"result": ...}` or
`{"error": ..., "exit_code": ...}`. That frame never changes, so any two versions can tell each other apart.
The owner asks on the socket. Anyone who can reach a slot asks about it at `.slot/rpc`.
"""

import json
import os
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args
from urllib.parse import quote_from_bytes, unquote_to_bytes

import msgspec
from msgspec import Meta, Struct

from policy.addresses import Address, SlotPath, split_address
from policy.context.slot_context import SlotContext
from policy.errors import SlotfsError, UsageError
from policy.history.steps import Trail
from policy.history.versions import Version
from policy.learning.proposals import Edit, Submission, Verdict
from policy.names import RPC_FILE
from policy.notes.warnings import NoteWarning
from policy.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, Recalled
from policy.runs.sandbox import SandboxSettings, Secrets

VERSION = 2
"""Raise it when a request or a reply changes. Release 0.1 spoke 1."""
UPGRADE = "Once its runs have ended, run `slotfs unmount` and then `slotfs mount`"
O_SEARCHING = os.O_DSYNC
"""In a read-only open, where it means nothing else: a search, which does not count as reading the file."""

R = TypeVar("R")
# What a command line or a file name can hold: no NUL, and no surrogate but those that stand for a byte.
Text = Annotated[str, Meta(pattern="\\A[^\\0\\ud800-\\udc7f\\udd00-\\udfff]*\\Z")]
Name = Annotated[str, Meta(pattern=r"\A[a-z0-9-]+\Z")]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Json = dict[str, Any]


class Audience(Enum):
    """Who may make a request. Each may also do what those after it may."""

    OWNER = auto()
    """On the socket."""
    WRITER = auto()
    """Whoever can open a slot's `.slot/rpc` for writing. The slot's rules then apply, as to any change."""
    READER = auto()
    """Whoever can read the slot."""


class Request(Struct, Generic[R], forbid_unknown_fields=True):
    """`R` is the type of its reply."""

    audience: ClassVar[Audience] = Audience.OWNER
    is_stable: ClassVar[bool] = False
    """Whether a daemon of any version answers it."""
    is_repeatable: ClassVar[bool] = True
    """Whether it may be sent again if the daemon has ended without a reply."""

    @classmethod
    def wire_name(cls) -> str:
        return cls.__name__.lower()


# The mount


class Greeting(Struct):
    pid: int
    home: str
    mountpoint: str
    config: str
    allow_other: bool
    protocol: int = 1


class Hello(Request[Greeting]):
    is_stable = True


class Unmount(Request[None]):
    is_stable, is_repeatable = True, False
    force: bool


class Restart(Request[None]):
    """Hand the mount to the slotfs that this Python has. Any daemon from protocol 2 on answers it."""

    is_stable, is_repeatable = True, False
    python: Text


class NoteSize(Struct):
    path: str
    size: int


class SlotStatus(Struct):
    address: str
    name: str
    kind: str
    description: str
    backend: str
    caution: str | None
    read_only: bool
    files: int
    size: int
    warn_at: int
    notes: list[NoteSize]
    too_large_for_history: list[str]
    cache: dict[str, int] | None
    too_large_for_recall: list[str] = []


class RunSummary(Struct, kw_only=True):
    id: str
    mission: str
    state: str
    program: str | None = None
    folder: str | None = None
    started: str | None
    ended: str | None = None
    exit_status: int | None = None
    expires: str | None


class RunStatus(RunSummary, kw_only=True):
    scratchpad: str | None
    size: int
    quota: int | None


class Crash(Struct):
    time: str
    pid: int


class MountStatus(Struct, kw_only=True):
    """What `status --json` prints."""

    mounted: bool
    mountpoint: str
    pid: int | None
    home: str
    config: str
    config_error: str | None = None
    config_waiting: list[str] = []
    problems: list[str]
    slots: list[SlotStatus] = []
    runs: list[RunStatus] = []
    warnings: list[Json] = []
    proposals: list[Json] = []
    unmounted: list[str] = []
    inodes: int = 0
    handles: int = 0
    last_crash: Crash | None = None


class Status(Request[MountStatus]):
    is_stable = True


class SweepReport(Struct):
    dry_run: bool
    deleted: list[str] = []
    spared: dict[str, str] = {}
    """With the kind of use."""
    without_record: list[str] = []
    caches: list[str] = []
    """The missions whose package caches were deleted."""
    errors: list[str] = []


class Sweep(Request[SweepReport]):
    dry_run: bool


class CountSwept(Request[int]):
    """How many files have been deleted so far, for showing progress."""


class AdmitConfig(Request[str | None]):
    """Take in the config files that wait. The reply is the config's error, if it has one."""


class MemoryInfo(Struct):
    largest_file: int
    """That its history keeps."""
    is_remote: bool
    scan_secrets: bool
    git: dict[str, str] | None
    """The fields of its `GitSource`, if it has one."""


class ListMemories(Request[dict[Address, MemoryInfo]]):
    pass


class ListPackets(Request[list[Address]]):
    pass


class Leave(Request[Address]):
    slot: Text


class Salvaged(Struct):
    slot: Address
    nameless: int
    unreadable: list[str]


class Salvage(Request[Salvaged]):
    slot: Text
    dry_run: bool


# Missions and runs


class ChooseMission(Request[str]):
    mission: Text | None
    run: Text | None
    folders: list[Text]
    """Those that may name a project, nearest first."""


class FindProject(Request[str | None]):
    folders: list[Text]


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
    packets: list[Address] = []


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


class StartRun(Request[RunInfo]):
    mission: Text
    name: Text | None
    program: Text | None
    """If there is one, the sender and its descendants are the run."""
    folder: Text | None
    writable: list[Text]
    """What its sandbox can change."""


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


# History


class ListVersions(Request[list[Version]]):
    """The newest `limit`, oldest first."""

    within: SlotPath | None
    run: Text | None = None
    limit: Count | None = None
    tidy: bool = False
    """Leave out what looks like an editor's side file."""


class GetTrail(Request[Trail]):
    run: Text


class GetContent(Request[bytes | None]):
    version: Count


class ActAs(Request[str]):
    """Give the sender's changes a run id, by which they can be undone."""

    prefix: Name


class Redaction(Struct):
    versions: list[Version]
    still_in: list[SlotPath]
    """Files that have such content now. Their next change would bring it back into history."""


class PlanRedaction(Request[Redaction]):
    within: SlotPath
    version: Count | None


class RedactVersions(Request[list[int]]):
    versions: list[Count]


class TextRedaction(Struct):
    notes: list[SlotPath]
    versions: list[Version]
    proposals: list[str]
    left: list[str]
    """What has the text or may have it, and cannot be changed, each with the remedy."""
    repositories: list[SlotPath]
    """The `.git` folders inside memories."""


class RedactText(Request[TextRedaction]):
    text: bytes
    dry_run: bool


# Proposals


class ListProposals(Request[list[Submission]]):
    """Oldest first, decided ones too."""


class Decide(Request[None]):
    submission: Text
    verdict: Verdict


class Proposed(Struct):
    submission: Submission
    replaced: list[Submission]

    def __str__(self) -> str:
        rule = "A run has one proposal for each memory, so that one is kept as rejected"
        replaced = "".join(f"It replaces {earlier}. {rule}.\n" for earlier in self.replaced)
        return f"Waiting for review: {self.submission}\n{replaced}"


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
    edits: list[Edit]


class ApplyEdits(Request[bool]):
    """All or none. False: a file is not as its edit expects, nor only longer."""

    is_repeatable = False
    slot: Address
    edits: list[Edit]
    run: Name
    """By which it can be undone."""


class Usage(Struct):
    since: float
    """Uses before this time are not known."""
    last: dict[str, float]


class GetUsage(Request[Usage]):
    """When a run last read these notes, was given them, or recalled them."""

    slot: Address


# One slot


class GetSlotContext(Request[SlotContext]):
    audience = Audience.READER
    as_read: bool
    """Whether the caller's run is taken to have read the notes in it."""


class Core(Struct):
    content: bytes | None
    reason: str | None = None
    """Why it is not known whether there is one."""
    availability: str | None = None

    @property
    def state(self) -> str:
        return "present" if self.content is not None else "unknown" if self.reason else "absent"


class GetCore(Request[Core]):
    audience = Audience.READER


class GetWarnings(Request[list[NoteWarning]]):
    audience = Audience.READER


class Recall(Request[Recalled], omit_defaults=True):
    """In the caller's memories. The owner's are those of `mission`, or with `everything` all."""

    audience = Audience.READER
    query: str
    limit: Count = DEFAULT_LIMIT
    budget: Count = DEFAULT_BUDGET
    mission: Text | None = None
    only: Address | None = None
    everything: bool = False


class Explain(Request[str | None]):
    """The reason for an errno that the sending thread got from calls that it began at `since`."""

    audience = Audience.READER
    errno: Count
    since: float


class Resolve(Request[str]):
    """Where a path leads that the sender is about to write. No agent's link may lead to a protected one."""

    audience = Audience.WRITER
    path: Text
    follow_last: bool


class Remembered(Struct):
    slot: Address
    file_bytes: int
    warnings: list[NoteWarning]
    removed: str | None = None
    close: list[str] = []
    """Earlier bullets that the new one may be meant to replace."""

    def to_json(self, done: str = "remembered") -> Json:
        optional = {
            "warning": " ".join(map(str, self.warnings)),
            "removed": self.removed,
            "close": self.close,
            "advice": self.close
            and "If one of `close` is wrong now, `forget` it. Next time give `replaces`.",
        }
        always = {done: True, "slot": str(self.slot), "file_bytes": self.file_bytes}
        return always | {name: value for name, value in optional.items() if value}


class Remember(Request[Remembered]):
    """The reply comes once the line is on the disk."""

    audience = Audience.WRITER
    text: bytes | None
    """None, to forget."""
    replaces: Text | None = None


class Propose(Request[Proposed]):
    audience = Audience.WRITER
    text: bytes


# The codec. msgspec checks and converts; `json` writes, since it can carry names that are not UTF-8.


def to_json(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=str, str_keys=True)


def from_json(value: object, kind: Any) -> Any:
    """Raises msgspec.ValidationError."""
    return msgspec.convert(value, kind, dec_hook=_address, str_keys=True)


def _address(kind: type, value: object) -> Address:
    if isinstance(value, str) and (parts := split_address(value)) and not parts[1]:
        return parts[0]
    raise ValueError("not a slot's address")


def to_line(message: object) -> bytes:
    return json.dumps(to_json(message), separators=(",", ":")).encode() + b"\n"


def encode_request(request: Request[Any]) -> bytes:
    return to_line([request.wire_name(), request])


def decode_reply(request: Request[R], line: bytes) -> R:
    """Raises the SlotfsError that it reports, or ValueError if it is no reply."""
    reply = json.loads(line)
    raise_reported_error(reply)
    (kind,) = get_args(vars(type(request))["__orig_bases__"][0])
    result: R = from_json(reply["result"], kind)
    return result


def raise_reported_error(reply: Json) -> None:
    if "error" in reply:
        kind = UsageError if reply["exit_code"] == UsageError.exit_code else SlotfsError
        raise kind(reply["error"], reply.get("listing", ()))


def name_for(request: Request[Any]) -> str:
    """The name in `.slot/` whose content is the reply to a reader's request."""
    return f"{RPC_FILE}?{quote_from_bytes(encode_request(request), safe='[]{}:,')}"


def request_in_name(name: str) -> bytes | None:
    file, is_request, request = name.partition("?")
    return unquote_to_bytes(os.fsencode(request)) if file == RPC_FILE and is_request else None
