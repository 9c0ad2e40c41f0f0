"""Warnings about notes. A write goes through in full; a warning stands until a person has seen to it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from policy.addresses import Address
from policy.text import printable

_OVERSIZE_ADVICE = (
    "Nothing was lost: every write went through in full. But a long note crowds a prompt, and\n"
    "agents are given only part of it. What to drop is the user's choice, not an agent's.\n\n"
    "This page goes when the files shrink. Deleting it hides it until one of them changes.\n"
)


class NoteWarning(NamedTuple):
    slot: Address
    path: str
    kind: str
    text: str
    """The cause and the remedy, as it follows the note's address."""
    advice: str = ""
    """For `_WARNINGS.md`, which gives it once for all warnings of a kind."""
    figures: Mapping[str, int] = {}
    changed_ns: int = 0
    """Of the note, so that a warning that was dismissed comes back with the next change."""

    def __str__(self) -> str:
        return printable(f"{self.slot}/{self.path} {self.text}")

    def to_json(self) -> dict[str, object]:
        return {"slot": self.slot, "path": self.path, "kind": self.kind, **self.figures, "message": str(self)}


def oversize(slot: Address, path: str, size: int, limit: int, changed_ns: int = 0) -> NoteWarning:
    text = f"is {size} bytes, over the limit of {limit}. Ask the user to prune it."
    return NoteWarning(
        slot, path, "oversize", text, _OVERSIZE_ADVICE, {"size": size, "limit": limit}, changed_ns
    )


def warnings_page(warnings: Sequence[NoteWarning]) -> str:
    """The text of `_WARNINGS.md`."""
    bullets = "".join(f"- {warning}\n" for warning in warnings)
    return "\n".join(["# Warnings\n", bullets, *dict.fromkeys(warning.advice for warning in warnings)])
