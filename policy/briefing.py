"""What a context is made from. The daemon gathers it, and it travels as JSON so that a command in a
sandbox can render it with options of its own."""

from typing import Any, NamedTuple

from policy.names import MISSION_SLOT, SCRATCH_SLOT
from policy.oversize import Oversize
from policy.templates import LESSONS_TEMPLATE, MEMORY_TEMPLATE
from policy.text import printable


class Note(NamedTuple):
    """A file, or the two ends of one that is too long to be given whole."""

    path: str
    size: int
    start: bytes
    end: bytes = b""
    """Empty if `start` is all of it."""

    def without_boilerplate(self) -> "Note":
        start = self.start.removeprefix(b"\xef\xbb\xbf")
        for template in (MEMORY_TEMPLATE.encode(), LESSONS_TEMPLATE.encode()):
            if not self.end and start.split() == template.split():
                start = b""
            start = start.removeprefix(template).removeprefix(template.replace(b"\n", b"\r\n"))
        return self._replace(size=self.size - len(self.start) + len(start), start=start)

    @property
    def is_blank(self) -> bool:
        return not (self.start + self.end).decode(errors="replace").strip()


class Skill(NamedTuple):
    name: str
    description: str
    path: str


class Brief(NamedTuple):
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
    warnings: tuple[Oversize, ...] = ()
    caution: str | None = None
    """Says so if the memory is unavailable or may be stale."""

    @property
    def notices(self) -> list[str]:
        return [printable(str(notice)) for notice in (self.caution, *self.warnings) if notice]

    def to_json(self) -> dict[str, Any]:
        notes = [
            (note.path, note.size, note.start.decode("latin-1"), note.end.decode("latin-1"))
            for note in self.notes
        ]
        return self._asdict() | {"notes": notes}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Brief":
        return cls(**fields)._replace(
            notes=tuple(
                Note(path, size, start.encode("latin-1"), end.encode("latin-1"))
                for path, size, start, end in fields["notes"]
            ),
            unread=tuple(fields["unread"]),
            skills=tuple(Skill(*skill) for skill in fields["skills"]),
            warnings=tuple(Oversize(*warning) for warning in fields["warnings"]),
        )


def missing_brief(name: str, address: str) -> Brief:
    kind = "mission" if name == MISSION_SLOT else "shared"
    return Brief(name, address, kind, "", False, 0, caution=f"{address} is unavailable. Its folder is gone.")


SCRATCH_BRIEF = Brief(
    SCRATCH_SLOT, "", "scratchpad", "One run's working files, deleted when the run expires", False, 0
)
"""The same for every run, so that the context is too."""
