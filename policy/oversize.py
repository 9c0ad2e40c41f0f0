"""Warnings about notes that have outgrown their place in a prompt."""

from collections.abc import Sequence
from typing import NamedTuple

from policy.text import printable


class Oversize(NamedTuple):
    slot: str
    path: str
    size: int
    limit: int

    def __str__(self) -> str:
        return (
            f"{printable(f'{self.slot}/{self.path}')} is {self.size} bytes,"
            f" over the limit of {self.limit}. Ask the user to prune it."
        )


def warnings_page(warnings: Sequence[Oversize]) -> str:
    """The text of `_WARNINGS.md`."""
    bullets = "".join(f"- {warning}\n" for warning in warnings)
    return (
        f"# Warnings\n\n{bullets}\n"
        "Nothing was lost: every write went through in full. But a long note crowds a prompt, and\n"
        "agents are given only part of it. What to drop is the user's choice, not an agent's.\n\n"
        "This page goes when the files shrink. Deleting it hides it until one of them changes.\n"
    )
