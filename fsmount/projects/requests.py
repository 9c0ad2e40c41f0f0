"""What the commands that run in the client ask about projects."""

from collections.abc import Iterator
from typing import NamedTuple

from fsmount.cli.requests import Request, Text
from policy.text import count

_OWN_MEMORY = ". For a memory of its own: slotfs init NAME"


class InitReport(NamedTuple):
    mission: str
    folder: str
    config_file: str
    created: bool
    imported: list[str] = []  # noqa: RUF012
    """The files that were copied from Claude Code's memory."""
    not_imported: dict[str, str] = {}  # noqa: RUF012
    """With the reason."""
    imported_from: str | None = None
    known_from: str | None = None
    """The folder by whose repository it was recognised."""
    moved: bool = False
    displaced: str | None = None
    """The mission of another project that was at this path."""

    def report(self) -> Iterator[str]:
        if self.known_from == self.folder:
            yield f"{self.folder} has its mission back, {self.mission}, in {self.config_file}"
            return
        if self.known_from:
            how = "has moved from" if self.moved else "is another clone of"
            yield f"{self.folder} {how} {self.known_from}, and has its mission, {self.mission}"
            yield f"That is in {self.config_file}" + ("" if self.moved else _OWN_MEMORY)
            return
        if not self.created:
            yield f"{self.folder} has the mission {self.mission} already, in {self.config_file}"
            return
        yield f"Gave {self.folder} the mission {self.mission}, in {self.config_file}"
        if self.displaced:
            yield (
                f"Another project was here before, whose memory stays in missions/{self.displaced}."
                f" If this is that project, run: slotfs init {self.displaced}"
            )
        if self.imported:
            files = count(len(self.imported), "file")
            yield f"Copied {files} of Claude Code's memory from {self.imported_from}. They stay in step."
        for path, reason in self.not_imported.items():
            yield f"Left {self.imported_from}/{path} where it is: {reason}"


class FindProject(Request[tuple[str | None, list[str]]]):
    """The mission of the project that a real path was in at some time, and what to tell the user."""

    folder: Text
    time: float
    keeps: bool = False
    """Whether a folder that is in no project becomes one."""


class FindFormerProject(Request[str | None]):
    """The mission whose work tree a folder was that is gone, with what its transcripts say of it."""

    folder: Text
    branches: list[Text]
    remotes: list[Text]
    commits: list[Text]
