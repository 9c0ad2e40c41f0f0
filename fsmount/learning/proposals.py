"""What an agent may propose, and what it becomes once a person lets it in."""

import errno
import json
import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from policy.addresses import Address
from policy.callers import Author, origin_json
from policy.errors import Refusal, UsageError
from policy.names import LESSONS_FILE, PROPOSE_PATH, SKILLS_FOLDER
from policy.notes.encoding import first_bad_line, refuse_mixing
from policy.notes.secrets import masked_text
from policy.notes.templates import LESSONS_TEMPLATE
from policy.redacting import Secret
from policy.text import decode, printable, printable_lines, unwrapped
from policy.units import show_time

LARGEST_PROPOSAL = 16 * 1024
EDITS_FILE = "PROPOSED_EDITS.md"
# Runs have one for each memory. This bounds the callers that belong to none.
MOST_WAITING = 200
MOST_REJECTED_OF_A_RUN = 20

_SKILL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_FENCED = re.compile(r"```(?:json)?\s*(\{.*\})\s*```", re.S)
_SHAPE = 'Write {"lesson": "..."}, or {"skill_name": "...", "skill_edit": "..."}; either may have a "summary"'


class Proposal(NamedTuple):
    """A lesson, or an edit of one skill. With neither, it is a clean-up's."""

    lesson: str | None = None
    skill_name: str | None = None
    skill_edit: str | None = None
    summary: str | None = None

    @property
    def path(self) -> str:
        """The file of the slot that it is added to."""
        return LESSONS_FILE if self.lesson else f"{SKILLS_FOLDER}/{self.skill_name}/{EDITS_FILE}"

    @property
    def kind(self) -> str:
        return (
            "lesson" if self.lesson else f"edit of skill {self.skill_name}" if self.skill_name else "clean-up"
        )

    def mapped(self, change: Callable[[str], str]) -> "Proposal":
        return Proposal(*(text and change(text) for text in self))

    def reworded(self, text: str) -> "Proposal":
        """Raises SlotfsError."""
        if not (self.lesson or self.skill_edit):
            raise UsageError("A clean-up cannot be reworded. Accept it, and then edit the files.")
        try:
            refuse_too_long(len(text.encode(errors="replace")))
            new = _from_fields(self._asdict() | {"lesson" if self.lesson else "skill_edit": text})
        except Refusal as refusal:
            raise UsageError(f"Nothing was accepted. {refusal.strerror}") from None
        if new is None:
            raise UsageError("The text is blank, so nothing was accepted. To drop the proposal, reject it.")
        return new


class TextEdit(NamedTuple):
    """One file of a clean-up. None: there is no such file."""

    path: str
    old: bytes | None
    new: bytes | None

    def to_json(self) -> dict[str, object]:
        sizes = (None if text is None else len(text) for text in (self.old, self.new))
        return {"path": self.path, **dict(zip(("size_before", "size_after"), sizes, strict=True))}


class Verdict(StrEnum):
    PENDING = "pending"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    LEARNED = "learned"
    """Committed on a learning branch."""


class Submission(NamedTuple):
    id: str
    """New for each text, so that nothing can be swapped in between a review and an `accept`."""
    slot: Address
    author: Author
    time: float
    proposal: Proposal
    verdict: Verdict = Verdict.PENDING
    edits: tuple[TextEdit, ...] = ()
    origin: str | None = None
    """In a remote memory: the person and the machine."""
    adds_up: bool = False
    """Whether it is a conversation's, which neither replaces another nor is replaced."""

    def __str__(self) -> str:
        """Without the text, which nobody has reviewed yet."""
        return printable(
            f"{self.id}: {self.proposal.kind} for {self.slot}, from {self.author.at(self.origin)}"
        )

    def to_json(self, mask: Callable[[str], str] = masked_text) -> dict[str, object]:
        author = self.author
        origin = {"author": author.role, "mission": author.mission, "run": author.run} | origin_json(
            self.origin
        )
        about = {"id": self.id, "slot": self.slot, "time": show_time(self.time), "state": self.verdict}
        files = {"files": [edit.to_json() for edit in self.edits]} if self.edits else {}
        return {**about, **origin, **self.proposal.mapped(mask)._asdict(), **files}

    def replaces(self, earlier: "Submission") -> bool:
        is_same_run = self.author.as_run is not None and self.author.as_run == earlier.author.as_run
        is_rival = is_same_run and earlier.slot == self.slot and earlier.id != self.id
        return is_rival and earlier.verdict is Verdict.PENDING and not (self.adds_up or earlier.adds_up)


def displaced(new: Submission, known: Collection[Submission]) -> tuple[list[Submission], list[Submission]]:
    """Those that `new` replaces, now rejected, and those that are to be dropped. Raises a Refusal."""
    run = new.author.as_run
    waiting = [old for old in known if old.verdict is Verdict.PENDING and old.author.as_run == run]
    if (new.adds_up or not run) and len(waiting) >= MOST_WAITING:
        source = "this conversation" if run else "outside any run"
        reason = f"{MOST_WAITING} proposals from {source} are waiting already"
        raise Refusal(errno.EDQUOT, PROPOSE_PATH, reason, "Ask the owner to go through `slotfs inbox`")
    replaced = [old._replace(verdict=Verdict.REJECTED) for old in known if new.replaces(old)]
    rejected = [
        old for old in known if old.verdict is Verdict.REJECTED and old.author == new.author and replaced
    ]
    return replaced, sorted([*rejected, *replaced], key=lambda old: old.time)[:-MOST_REJECTED_OF_A_RUN]


def decided_elsewhere(submission_id: str, verdict: str, origin: str) -> Refusal:
    reason = f"{submission_id} has been {verdict} by {printable(origin)}, so nothing was changed"
    return Refusal(errno.EALREADY, "", reason, "If you disagree, edit the file yourself")


def without(secret: Secret, submission: Submission) -> Submission:
    clean = submission.proposal.mapped(
        lambda text: secret.removed_from(text.encode()).decode(errors="replace")
    )
    edits = (
        TextEdit(secret.removed_from_name(path), *(text and secret.removed_from(text) for text in texts))
        for path, *texts in submission.edits
    )
    name = clean.skill_name and re.sub(r"[^\w-]", "", clean.skill_name)[:64]  # It holds no brackets.
    return submission._replace(proposal=clean._replace(skill_name=name), edits=tuple(edits))


def refuse_too_long(size: int) -> None:
    if size > LARGEST_PROPOSAL:
        raise Refusal(errno.EFBIG, PROPOSE_PATH, "A proposal cannot be more than 16 KiB", "Shorten it")


def _malformed(reason: str, remedy: str = _SHAPE) -> Refusal:
    return Refusal(errno.EINVAL, PROPOSE_PATH, reason, remedy)


def unfenced(data: bytes) -> str:
    """Models like to put JSON in a code fence."""
    text = decode(data).strip()
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def parse_proposal(data: bytes) -> Proposal:
    """Text that starts with a brace is JSON, and any other is a lesson. Raises a Refusal."""
    refuse_too_long(len(data))
    if first_bad_line(data):
        raise _malformed("The text was not UTF-8, so nothing was proposed", "Give it as UTF-8")
    text = unfenced(data)
    proposal = from_json(text) if text.startswith("{") else _from_fields({"lesson": text})
    if proposal is None:
        raise _malformed("The text was blank, so nothing was proposed", "Write a lesson")
    return proposal


def refuse_early(start: bytes) -> None:
    """For the first part of a proposal: raises a Refusal if it is whole JSON already, and wrong."""
    try:
        fields = json.loads(decode(start))
    except (ValueError, RecursionError):
        return
    if isinstance(fields, dict):
        _from_fields(fields)


def from_json(text: str) -> Proposal | None:
    """None if it proposes nothing. Raises a Refusal."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise _malformed("That is not one JSON object")
    return _from_fields(fields)


def _from_fields(fields: dict[str, object]) -> Proposal | None:
    texts = {}
    for name, value in fields.items():
        if name not in Proposal._fields:
            raise _malformed(f"A proposal has no field `{printable(name[:40])}`")
        if not isinstance(value, str | None):
            raise _malformed(f"`{name}` is not text")
        if value and value.strip():
            texts[name] = printable_lines(value.strip()) if name == "skill_edit" else unwrapped(value)
    found = Proposal(**texts)
    if found.lesson and (found.skill_name or found.skill_edit):
        raise _malformed("A proposal is one lesson or one skill edit, not both")
    if bool(found.skill_name) != bool(found.skill_edit):
        raise _malformed("A skill edit needs both `skill_name` and `skill_edit`")
    if found.skill_name and not _SKILL_NAME.fullmatch(found.skill_name):
        raise _malformed(
            f"`{found.skill_name[:70]}` cannot name a skill",
            "Use up to 64 ASCII letters, digits, `-` and `_`, and start with a letter or digit",
        )
    return found if found.lesson or found.skill_name else None


def addition(submission: Submission, present: bytes | None) -> bytes:
    """What to append to the proposal's file, which holds `present` or is absent. Nothing if it has it.

    Raises a Refusal if the file is not UTF-8.
    """
    proposal = submission.proposal
    refuse_mixing(proposal.path, present or b"", len(present or b""))
    entry = f"{proposal.lesson or proposal.summary or 'An edit'} ({printable(str(submission.author))})\n"
    if proposal.skill_edit:
        # Indented, so that it stays inside its bullet.
        entry += "\n" + "".join(f"  {line}".rstrip() + "\n" for line in proposal.skill_edit.split("\n"))
    if f") {entry}" in decode(present or b"").replace("\r\n", "\n") + "\n":
        return b""
    if present is None:
        lead = LESSONS_TEMPLATE if proposal.lesson else f"# Proposed edits of {proposal.skill_name}\n\n"
    else:
        lead = "\n" if present and not present.endswith(b"\n") else ""
    text = f"{lead}- ({datetime.fromtimestamp(submission.time, UTC):%Y-%m-%d}) {entry}"
    return text.replace("\n", "\r\n" if b"\r\n" in (present or b"") else "\n").encode()
