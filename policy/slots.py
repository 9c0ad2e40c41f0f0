"""A slot as the rules see it."""

import math
from dataclasses import dataclass
from functools import cached_property

from policy.access.patterns import Protection, compiled
from policy.addresses import Address
from policy.kinds import TRAITS, SlotKind, Traits
from policy.names import AUTO_MEMORY_FOLDER, MEMORY_FILE, SKILLS_FOLDER
from policy.notes.templates import MEMORY_TEMPLATE
from policy.sources import IN_STORE, Source
from policy.units import DAY, GIB, KIB, MIB


@dataclass(frozen=True)
class Rules:
    """The settings of a `policy` block. Sizes are bytes and durations seconds."""

    warn_at: int = 8 * KIB
    warn: tuple[str, ...] = ("/*.md",)
    inject: tuple[str, ...] = (
        "/core.md",
        "/memory.md",
        "/MEMORY.md",
        "/lessons.md",
        "/auto-memory/*/MEMORY.md",
    )
    protected: tuple[str, ...] = ()
    personal: tuple[str, ...] = ()
    read_only: bool = False
    scratch_quota: int = 10 * GIB
    sweep_every: float = 3600.0
    history_keep: float = 90 * DAY
    history_max_file: int = 16 * MIB
    scan_secrets: bool = True
    conversations: bool = True
    conversations_keep: float = math.inf
    prompt_recall: bool = True
    tool_recall: bool = True

    def is_personal(self, path: str) -> bool:
        """Whether it is kept from a team. The programs' own notes are, unless a `!` pattern says no."""
        return compiled((f"/{AUTO_MEMORY_FOLDER}/", *self.personal)).matches(path)

    def watches_size_of(self, path: str) -> bool:
        return compiled(self.warn).matches(path) or compiled(self.inject).matches(path)

    def watches_sizes_below(self, folder: str) -> bool:
        return compiled(self.warn).may_match_below(folder) or compiled(self.inject).may_match_below(folder)

    @cached_property
    def memory_protection(self) -> Protection:
        return Protection(self.protected, memory=True)

    @cached_property
    def scratch_protection(self) -> Protection:
        return Protection(self.protected, memory=False)


@dataclass(frozen=True, slots=True)
class SlotSpec:
    address: Address
    name: str
    kind: SlotKind
    description: str
    rules: Rules
    missions: frozenset[str]
    """Whose runs may reach it."""
    source: Source = IN_STORE

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]._replace(remote=True) if self.source.is_remote else TRAITS[self.kind]

    @property
    def is_memory(self) -> bool:
        """Packets and conversations count: they are searched and guarded like a memory."""
        return self.kind is not SlotKind.SCRATCHPAD

    @property
    def takes_auto_memory(self) -> bool:
        """A database has all of a memory's files, so it cannot hold a personal one back."""
        return not (self.source.is_remote and self.rules.is_personal(f"{AUTO_MEMORY_FOLDER}/"))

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
