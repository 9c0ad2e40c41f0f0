"""Warnings about notes. A write goes through in full; a warning stands until a person has seen to it."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from policy.addresses import Address, SlotPath
from policy.notes import encoding
from policy.text import printable

_OVERSIZE_ADVICE = (
    "Nothing was lost: every write went through in full. But a long note crowds a prompt, and\n"
    "agents are given only part of it. What to drop is the user's choice, not an agent's.\n\n"
    "`slotfs tidy` finds what could go, and with `--agent` has an agent propose a clean-up.\n"
)
_SECRET_ADVICE = (
    "Prompts get a secret masked, but the file and its versions hold it. `slotfs redact --text -`\n"
    "asks for it, and removes it from all of them. If it is harmless, put `slotfs:allow` on its line.\n"
)
_CONFLICT_ADVICE = "Agents are given neither side of a conflict.\n"
_ENCODING_ADVICE = (
    "Agents are not given text that is not UTF-8, and slotfs adds nothing to such a file. The file is as\n"
    "it was. `file NAME` tells its likely encoding.\n"
)
_ABOUT_PAGE = "This page goes when its warnings do. Deleting it hides it until one of the files changes.\n"


class NoteWarning(NamedTuple):
    slot: Address
    path: str
    kind: str
    text: str
    """The cause and the remedy, as it follows the note's address."""
    advice: str = ""
    """For `_WARNINGS.md`, which gives it once for all warnings of a kind."""
    figures: Mapping[str, int | str] = {}
    stamp: int = 0
    """Changes with the note, so that a warning that was dismissed comes back with the next change."""

    def __str__(self) -> str:
        return printable(f"{self.slot}/{self.path} {self.text}")

    def to_json(self) -> dict[str, object]:
        return {"slot": self.slot, "path": self.path, "kind": self.kind, **self.figures, "message": str(self)}


def oversize(slot: Address, path: str, size: int, limit: int, stamp: int = 0) -> NoteWarning:
    text = (
        f"is {size} bytes, over the limit of {limit}. Ask the user to prune it."
        f" `slotfs tidy --slot {shlex.quote(slot)}` helps."
    )
    return NoteWarning(slot, path, "oversize", text, _OVERSIZE_ADVICE, {"size": size, "limit": limit}, stamp)


def secret(place: SlotPath, line: int, kind: str) -> NoteWarning:
    text = f"has {kind} on line {line}. Ask the user to revoke it, and to run `slotfs redact --text -`."
    return NoteWarning(
        *place, "secret", text, _SECRET_ADVICE, {"line": line, "secret": kind.partition(" ")[2]}
    )


def conflict(place: SlotPath, line: int) -> NoteWarning:
    text = f"has conflict markers on line {line}. Ask the user to resolve the merge."
    return NoteWarning(*place, "conflict", text, _CONFLICT_ADVICE, {"line": line})


def not_utf8(place: SlotPath, line: int) -> NoteWarning:
    text = f"is not UTF-8 text on line {line}. {encoding.REMEDY}."
    return NoteWarning(*place, "encoding", text, _ENCODING_ADVICE, {"line": line})


def undescribed_skill(place: SlotPath) -> NoteWarning:
    text = "is a skill without a description. Ask the user to add `description:` to its front matter."
    return NoteWarning(*place, "skill", text)


def unreadable_skill(place: SlotPath, error: OSError, *, is_link: bool) -> NoteWarning:
    cause = (
        "it is a symlink that leads to nothing inside the memory. Ask the user to put a copy in its place"
        if is_link
        else f"{error.strerror}. Ask the user to make it readable"
    )
    return NoteWarning(*place, "skill", f"cannot be read as a skill: {cause}.")


def warnings_page(warnings: Sequence[NoteWarning]) -> str:
    """The text of `_WARNINGS.md`."""
    bullets = "".join(f"- {warning}\n" for warning in warnings)
    return "\n".join(
        ["# Warnings\n", bullets, *dict.fromkeys(warning.advice for warning in warnings), _ABOUT_PAGE]
    )
