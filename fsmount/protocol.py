"""Every request that a command makes of the daemon, and its reply.

A message is one line of JSON. A request is `[name, fields]`, and a reply is `{"result": ...}` or
`{"error": ..., "exit_code": ...}`. That frame never changes, so any two versions can tell each other apart.
The owner asks on the socket. Anyone who can reach a slot asks about it at `.slot/rpc`.
"""

import json
import os
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, get_args
from urllib.parse import quote_from_bytes, unquote_to_bytes

import msgspec
from msgspec import Meta, Struct

from policy.addresses import Address, SlotPath, split_address
from policy.context.slot_context import SlotContext
from policy.conversations.hooks import Moment
from policy.errors import raise_reported_error
from policy.file_tools import How
from policy.history.versions import Diff, Version
from policy.learning.proposals import Submission, TextEdit, Verdict
from policy.names import MEMORY_FILE, RPC_FILE
from policy.notes.warnings import NoteWarning
from policy.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, Recalled
from policy.runs.sandbox import SandboxSettings, Secrets
from policy.text import printable

UPGRADE = "Run `slotfs restart`; or if that cannot take over, `slotfs unmount` and then `slotfs mount`"
WAITING = "The database cannot be reached, so it waits on this machine, and is sent as soon as it can be."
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
    STRANGER = auto()
    """On the socket, and not the owner."""


class Request(Struct, Generic[R], forbid_unknown_fields=True):
    """`R` is the type of its reply."""

    audience: ClassVar[Audience] = Audience.OWNER
    is_stable: ClassVar[bool] = False
    """Whether a daemon of any version answers it."""
    is_repeatable: ClassVar[bool] = True
    """Whether it may be sent again if the daemon has ended without a reply."""

    old_name: ClassVar[str] = ""
    """On the wire, if the class has been renamed. A run's MCP server goes on asking after an upgrade."""

    @classmethod
    def wire_name(cls) -> str:
        return cls.old_name or cls.__name__.lower()


# The mount


class Greeting(Struct):
    pid: int
    home: str
    mountpoint: str
    config: str
    allow_other: bool
    protocol: int = 1
    is_owner: bool = True
    """Whether the one who asks is."""
    slots: str | None = None
    """If the one who asks is in a conversation that a hook has made a run: where its slots are linked."""


class Hello(Request[Greeting]):
    is_stable, audience = True, Audience.STRANGER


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
    origin: str | None = None
    """The person and the machine, for a run of another machine."""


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
    """False also while a daemon serves without a tree. Then there is a `pid`."""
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
    waiting: dict[Address, int] = {}
    """By remote memory: the bullets and proposals that are yet to be sent."""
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
    conversations: list[str] = []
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


class ListLifetimes(Request[dict[str, float]]):
    """Of the conversations of each mission that keeps them, in seconds."""


class IndexConversations(Request[None]):
    """The reply comes once all that was imported can be found."""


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
    program: Literal["claude", "codex", "gemini", "opencode", "copilot"]
    moment: Moment
    deadline: float
    """On the monotonic clock. A later reply reaches nobody."""
    has_context: bool
    """Whether `slotfs agent` has put the context into the program's own prompt."""
    compactions: int
    """So far, for a program that has no hook for them."""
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


# History


class ListVersions(Request[list[Version]]):
    """The newest `limit`, oldest first."""

    within: SlotPath | None
    run: Text | None = None
    limit: Count | None = None
    tidy: bool = False
    """Leave out what looks like an editor's side file."""


class DiffFile(Request[Diff]):
    place: SlotPath
    old: Count | None
    new: Count | None


class DiffRun(Request[list[Diff]]):
    run: Text
    within: SlotPath | None = None
    mask: bool = False


class ListChanges(Request[list[tuple[str, str]]]):
    """Each path that a run has changed, with `created`, `changed` or `deleted`."""

    run: Text


class ShownChange(Struct):
    path: str
    action: str
    diff: str


class Outcome(Struct):
    run: str | None
    """The id by which it can be undone."""
    changes: list[ShownChange]
    refused: dict[str, str]
    remarks: dict[str, str]
    final: list[str]
    """The files that it replaces, and that are too large for history."""
    warnings: list[NoteWarning]


class Undo(Request[Outcome]):
    id: Name
    dry_run: bool
    run: Text
    only: list[str] | None = None
    """The paths that the user has agreed to."""


class Restore(Request[Outcome]):
    id: Name
    dry_run: bool
    place: SlotPath
    version: Count | None


class RedactionPlan(Struct):
    versions: list[Version]
    still_in: list[SlotPath]
    """Files that have such content now. Their next change would bring it back into history."""


class PlanRedaction(Request[RedactionPlan]):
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
    conversations: list[str] = []


class RedactText(Request[TextRedaction]):
    text: bytes
    dry_run: bool


# Proposals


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


# One slot


class GetSlotContext(Request[SlotContext]):
    audience, old_name = Audience.READER, "getbrief"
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
    with_conversations: bool = False
    """An MCP server of 0.2 leaves it out, and gets hits of the shape that it knows."""


class InSlot(Request[str]):
    """Without a tree: a request's line as for the slot's `.slot/rpc`. The reply has the line of the reply."""

    audience = Audience.STRANGER

    slot: Address
    line: str
    id: Text


class Peeked(Struct):
    errno: int = 0
    mode: int = 0
    data: bytes = b""
    entries: list[tuple[str, int, int, float]] = []
    """Of a folder: each name, mode, size and time."""


class Peek(Request[Peeked]):
    """Without a tree: what `stat`, `lstat`, a listing, or a read that the agent sees or not, would give."""

    audience = Audience.STRANGER

    place: SlotPath
    how: Literal["stat", "lstat", "list", "read", "search"]


class Printout(Struct):
    """What a command prints. The daemon words it, so that the command has next to nothing to load."""

    text: str
    notice: str = ""

    @classmethod
    def of_recall(cls, found: Recalled, *, as_json: bool) -> "Printout":
        notice = printable(" ".join(found.notice.splitlines()))
        if as_json:
            hits = [{key: v for key, v in hit._asdict().items() if v is not None} for hit in found.hits]
            return cls(
                json.dumps(to_json({"hits": hits, "complete": found.is_complete}), indent=2) + "\n", notice
            )
        return cls(found.render()) if found.hits else cls("", notice)


class RecallCommand(Request[Printout], omit_defaults=True):
    """On the socket, the daemon finds the slot. At `.slot/rpc`, a `slot` means that very one."""

    audience = Audience.READER

    query: str
    limit: Count
    budget: Text
    mission: Text | None
    slot: Text | None
    everything: bool
    as_json: bool
    folder: Text | None = None


class RememberCommand(Request[Printout]):
    audience = Audience.WRITER

    text: Annotated[str, Meta(pattern="\\A[^\\ud800-\\udc7f\\udd00-\\udfff]*\\Z")] | None
    """As a command line has it: a surrogate stands for a byte that is not UTF-8."""
    replaces: Text | None
    mission: Text | None
    slot: Text | None
    as_json: bool
    id: Name
    folder: Text | None = None


class EditFile(Request[None]):
    audience = Audience.WRITER

    path: Text
    how: How
    text: bytes
    old: bytes


class Promote(Request[SlotPath]):
    """Into the slot that is asked."""

    audience = Audience.WRITER

    source: SlotPath
    path: Text
    overwrite: bool


class Explain(Request[str | None]):
    """The reason for an errno that the sending thread got from calls that it began at `since`."""

    audience = Audience.READER
    errno: Count
    since: float


class Remembered(Struct):
    slot: Address
    file_bytes: int
    warnings: list[NoteWarning]
    removed: str | None = None
    removed_from: str | None = None
    close: list[str] = []
    """Earlier bullets that the new one may be meant to replace."""
    is_waiting: bool = False

    def to_json(self, done: str = "remembered") -> Json:
        optional = {
            "warning": " ".join(map(str, self.warnings)),
            "removed": self.removed,
            "removed_from": self.removed_from != MEMORY_FILE and self.removed_from,
            "close": self.close,
            "waiting": self.is_waiting and WAITING,
            "advice": self.close
            and "If one of `close` is wrong now, `forget` it. Next time give `replaces`.",
        }
        always = {done: True, "slot": str(self.slot), "file_bytes": self.file_bytes}
        return always | {name: value for name, value in optional.items() if value}

    def to_text(self, done: str, undo_id: str | None) -> str:
        lines = [f"{done.capitalize()}. {self.slot}/memory.md is {self.file_bytes} bytes."]
        lines += [WAITING] if self.is_waiting else []
        where = "" if self.removed_from == MEMORY_FILE else f" of {self.removed_from}"
        lines += [f"Taken out{where}:", f"> {self.removed}"] if self.removed else []
        lines += [f"To take this back: slotfs undo --run {undo_id}"] if undo_id else []
        if self.close:
            lines += ["These earlier bullets are close to it:", *(f"> {line}" for line in self.close)]
            lines.append(
                'If one is wrong now: slotfs forget "ITS WORDS".'
                ' Next time: remember TEXT --replaces "ITS WORDS".'
            )
        return "".join(f"{printable(line)}\n" for line in [*lines, *(f"Warning: {w}" for w in self.warnings)])


class Remember(Request[Remembered]):
    """The reply comes once the line is on the disk."""

    audience = Audience.WRITER
    text: bytes | None
    """None, to forget."""
    replaces: Text | None = None
    anywhere: bool = False
    """Whether the bullet may also be in the caller's other memories."""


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


def name_for(request: Request[Any]) -> str:
    """The name in `.slot/` whose content is the reply to a reader's request."""
    return f"{RPC_FILE}?{quote_from_bytes(encode_request(request), safe='[]{}:,')}"


def request_in_name(name: str) -> bytes | None:
    file, is_request, request = name.partition("?")
    return unquote_to_bytes(os.fsencode(request)) if file == RPC_FILE and is_request else None
