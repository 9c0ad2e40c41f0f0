"""Requests about one slot."""

import json
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fsmount.context.slot_context import SlotContext
from fsmount.notes.file_tools import How
from fsmount.protocol.base import WAITING, Audience, Count, Json, Name, Request, Text, to_json
from fsmount.protocol.learning import Proposed
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, Recalled
from policy.addresses import Address, SlotPath
from policy.names import MEMORY_FILE
from policy.notes.warnings import NoteWarning
from policy.text import printable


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
