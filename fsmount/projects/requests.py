"""What the commands that run in the client ask about projects."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from fsmount.cli.requests import Request, Text
from policy.names import is_within
from policy.text import count

_OWN_MEMORY = ". For a memory of its own: slotfs init NAME"


class InitReport(NamedTuple):
    mission: str
    folder: str
    config_file: str
    created: bool
    imported: list[str]
    """The files that were copied from Claude Code's memory."""
    not_imported: dict[str, str]
    """With the reason."""
    imported_from: str | None
    known_from: str | None = None
    """The folder by whose repository it was recognised."""
    moved: bool = False

    def report(self) -> Iterator[str]:
        if self.known_from:
            how = "has moved from" if self.moved else "is another clone of"
            yield f"{self.folder} {how} {self.known_from}, and has its mission, {self.mission}"
            yield f"That is in {self.config_file}" + ("" if self.moved else _OWN_MEMORY)
            return
        if not self.created:
            yield f"{self.folder} has the mission {self.mission} already, in {self.config_file}"
            return
        yield f"Gave {self.folder} the mission {self.mission}, in {self.config_file}"
        if is_within(os.path.realpath(os.path.expanduser("~")), self.folder):
            yield "Every project in your home folder now shares that memory, until you run `init` in it."
        if self.imported:
            files = count(len(self.imported), "file")
            yield f"Copied {files} of Claude Code's memory from {self.imported_from}"
        for path, reason in self.not_imported.items():
            yield f"Left {self.imported_from}/{path} where it is: {reason}"


class FindProject(Request[str | None]):
    """The mission of the project that a real path is in, or was in before the project moved."""

    folder: Text


class EnsureProject(Request[InitReport | None]):
    """Make a project of the git work tree that the folder is in, unless it has one."""

    folder: Text
    variables: dict[str, Text]
