"""What all tools share. Each is a model of its parameters, and its docstring is what an agent reads."""

import posixpath
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from fsmount.client.slots import Slots
from policy.errors import UsageError

SlotName = Annotated[str, Field(description="A slot's name, as the instructions list it.")]
Effect = Literal["reads", "adds", "destroys"]


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool_name: ClassVar[str]
    effect: ClassVar[Effect] = "reads"

    def call(self, slots: Slots) -> str:
        """Blocks. Raises SlotfsError or OSError."""
        raise NotImplementedError


def path_in_slot(given: str) -> str:
    """Normalised; empty for the slot's top. Symlinks are the filesystem's to judge."""
    path = posixpath.normpath(given)
    if "\0" in path:
        raise UsageError("The path holds a NUL character. Remove it.")
    if path.startswith("/"):
        raise UsageError(f"`{given}` is absolute. Give a path relative to the slot.")
    if path.partition("/")[0] == "..":
        raise UsageError(f"`{given}` leaves the slot. Stay inside it, or name another slot.")
    return "" if path == "." else path
