"""Requests about the mount and its memories."""

from msgspec import Struct

from fsmount.protocol.base import Audience, Json, Request, Text
from policy.addresses import Address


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
