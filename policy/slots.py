"""A slot as the rules see it."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from policy.names import MEMORY_FILE, SKILLS_FOLDER
from policy.patterns import Protection, compiled
from policy.templates import MEMORY_TEMPLATE
from policy.units import DAY, GIB, KIB, MIB


class SlotKind(StrEnum):
    SHARED = "shared"
    MISSION = "mission"
    SCRATCHPAD = "scratchpad"


@dataclass(frozen=True)
class Rules:
    """The settings of a `policy` block. Sizes are bytes and durations seconds."""

    warn_at: int = 8 * KIB
    warn: tuple[str, ...] = ("/*.md",)
    inject: tuple[str, ...] = ("/core.md", "/memory.md", "/MEMORY.md", "/lessons.md")
    protected: tuple[str, ...] = ()
    read_only: bool = False
    scratch_quota: int = 10 * GIB
    sweep_every: float = 3600.0
    history_keep: float = 90 * DAY
    history_max_file: int = 16 * MIB

    def watches_size_of(self, path: str) -> bool:
        return compiled(self.warn).matches(path) or compiled(self.inject).matches(path)

    def is_oversize(self, path: str, size: int) -> bool:
        return size > self.warn_at and self.watches_size_of(path)

    def watches_sizes_below(self, folder: str) -> bool:
        return compiled(self.warn).may_match_below(folder) or compiled(self.inject).may_match_below(folder)

    @cached_property
    def memory_protection(self) -> Protection:
        return Protection(self.protected, memory=True)

    @cached_property
    def scratch_protection(self) -> Protection:
        return Protection(self.protected, memory=False)


@dataclass(frozen=True)
class DirectorySource:
    """A `backend` block that keeps a slot in a folder of the user's."""

    path: str
    declared_at: str = field(compare=False)


@dataclass(frozen=True)
class GitSource:
    """A `backend` block that keeps a slot in a repository's work tree. The folders are relative to it."""

    repo: str
    declared_at: str = field(compare=False)
    dir: str = ".factory/memory"
    skills: str = ".claude/skills"
    branch_prefix: str = "factory/learning-"

    @property
    def path(self) -> str:
        return f"{self.repo}/{self.dir}"

    @property
    def skills_path(self) -> str:
        return f"{self.repo}/{self.skills}"

    def in_repo(self, path: str) -> str:
        """Where a path of the slot is in the repository."""
        top, slash, rest = path.partition("/")
        return self.skills + slash + rest if top == SKILLS_FOLDER else f"{self.dir}/{path}"


@dataclass(frozen=True)
class PostgresSource:
    """A `backend` block that keeps a slot in a database. Without `url` and `url_env`, libpq decides where."""

    key_file: str
    declared_at: str = field(compare=False)
    url: str | None = field(default=None, repr=False)
    url_env: str | None = None
    cache_size: int = field(default=64 * MIB, compare=False)


FolderSource = DirectorySource | GitSource
Source = FolderSource | PostgresSource


@dataclass(frozen=True, slots=True)
class SlotSpec:
    address: str
    name: str
    kind: SlotKind
    description: str
    rules: Rules
    missions: frozenset[str]
    """Whose runs may reach it."""
    source: Source | None = None
    """None: its usual place in the store."""

    @property
    def is_memory(self) -> bool:
        return self.kind is not SlotKind.SCRATCHPAD

    @property
    def backend_type(self) -> str:
        return {GitSource: "git", PostgresSource: "postgres"}.get(type(self.source), "directory")

    @property
    def starters(self) -> dict[str, bytes | None]:
        """The files that it starts with, and with None the folders."""
        return (
            {SKILLS_FOLDER: None, MEMORY_FILE: MEMORY_TEMPLATE.encode()}
            if self.kind is SlotKind.MISSION
            else {}
        )

    def protects(self, path: str, is_folder: bool) -> bool:
        protection = self.rules.memory_protection if self.is_memory else self.rules.scratch_protection
        return protection.covers(path, is_folder)
