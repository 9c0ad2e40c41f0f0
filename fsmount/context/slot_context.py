"""What a context is made from. The daemon gathers it, and a command renders it with options of its own."""

from typing import NamedTuple

from policy.names import SCRATCH_DESCRIPTION, SCRATCH_SLOT
from policy.notes.templates import LESSONS_TEMPLATE, MEMORY_TEMPLATE
from policy.notes.warnings import NoteWarning
from policy.text import decode, printable, without_bom


class Note(NamedTuple):
    """A file, or the two ends of one that is too long to be given whole."""

    path: str
    size: int
    start: bytes
    end: bytes = b""
    """Empty if `start` is all of it, or all that is worth giving."""

    def without_boilerplate(self) -> "Note":
        start = without_bom(self.start)
        for template in (MEMORY_TEMPLATE.encode(), LESSONS_TEMPLATE.encode()):
            if not self.end and start.split() == template.split():
                start = b""
            start = start.removeprefix(template).removeprefix(template.replace(b"\n", b"\r\n"))
        return self._replace(size=self.size - len(self.start) + len(start), start=start)

    @property
    def is_blank(self) -> bool:
        return not decode(self.start + self.end).strip()


class Skill(NamedTuple):
    name: str
    description: str
    path: str


class SlotContext(NamedTuple):
    """One slot."""

    name: str
    address: str
    kind: str
    description: str
    read_only: bool
    warn_at: int
    notes: tuple[Note, ...] = ()
    unread: tuple[str, ...] = ()
    """Files that `inject` matches, beyond what could be read."""
    skills: tuple[Skill, ...] = ()
    manual_skills: tuple[Skill, ...] = ()
    """Those that only a person starts. The context leaves them out."""
    warnings: tuple[NoteWarning, ...] = ()
    availability: str | None = None
    """A warning, if the memory is unavailable or may be stale."""

    others: tuple[tuple[str, str], ...] = ()
    """The path and the title of each other note, unless there are too many."""
    folders: tuple[tuple[str, int], ...] = ()
    """How many other notes each of its top folders has. The top itself is the empty name."""

    @property
    def warning_lines(self) -> list[str]:
        return [printable(str(warning)) for warning in (self.availability, *self.warnings) if warning]


SCRATCH_CONTEXT = SlotContext(SCRATCH_SLOT, "", "scratchpad", SCRATCH_DESCRIPTION, False, 0)
"""The same for every run, so that the context is too."""
