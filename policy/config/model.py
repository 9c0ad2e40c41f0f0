"""A checked config."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from policy.addresses import CONVERSATIONS, SHARED, Address
from policy.callers import Run
from policy.errors import ConfigError, UsageError
from policy.kinds import SlotKind
from policy.names import DEFAULT_MISSION, NO_MISSION, SCRATCH_DESCRIPTION, SCRATCH_SLOT
from policy.runs.sandbox import SandboxSettings
from policy.slots import Rules, SlotSpec


@dataclass(frozen=True)
class Mission:
    name: str
    memories: tuple[Address, ...]
    """Addresses: the shared memories it lists, and its own."""
    has_scratchpad: bool
    sandbox: SandboxSettings
    packets: tuple[Address, ...] = ()
    implicit: tuple[Address, ...] = ()
    """The slots that it has without listing them: `me`, and its conversations."""

    @property
    def readable(self) -> tuple[Address, ...]:
        """What its context and its recalls cover."""
        return (*self.memories, *self.packets, *self.implicit)


@dataclass(frozen=True)
class Project:
    mission: str
    declared_at: str
    has_subfolders: bool = True

    @property
    def file(self) -> str:
        return self.declared_at.rpartition(":")[0]


@dataclass(frozen=True)
class Config:
    memories: Mapping[Address, SlotSpec]
    missions: Mapping[str, Mission]
    defaults: Rules
    scratch_rules: Mapping[str, Rules]
    """By `scratchpads/<mission>`, and by address where one run has a block of its own."""
    projects: Mapping[str, Project]
    """By folder."""
    packets: Mapping[Address, SlotSpec]
    conversations: Mapping[Address, SlotSpec]
    """Of every mission, also those that keep none."""

    @property
    def readable(self) -> Mapping[Address, SlotSpec]:
        """The memories and the packets."""
        return {**self.memories, **self.packets}

    @property
    def searchable(self) -> Mapping[Address, SlotSpec]:
        """All slots but the scratchpads."""
        kept = {address: spec for address, spec in self.conversations.items() if spec.rules.conversations}
        return {**self.readable, **kept}

    def conversation_rules(self, mission: str) -> Rules:
        """The defaults, for a mission that has left the config."""
        spec = self.conversations.get(Address.of(CONVERSATIONS, mission))
        return spec.rules if spec else self.defaults

    @property
    def longest_history(self) -> float:
        return max(
            rules.history_keep for rules in (self.defaults, *(s.rules for s in self.memories.values()))
        )

    def mission(self, name: str) -> Mission:
        if name == NO_MISSION:
            listed = self.missions[DEFAULT_MISSION].memories if DEFAULT_MISSION in self.missions else ()
            personal = {one for m in self.missions.values() for one in m.implicit if one.area == SHARED}
            shared = tuple(address for address in listed if address.area == SHARED)
            return Mission(name, shared, False, SandboxSettings(), implicit=tuple(personal))
        if name not in self.missions:
            known = ", ".join(sorted(self.missions)) or "none"
            raise UsageError(
                f"There is no mission `{name}`. Name one with --mission; the config has: {known}."
            )
        return self.missions[name]

    def has_scratchpads(self, mission: str) -> bool:
        return mission in self.missions and self.missions[mission].has_scratchpad

    def scratchpad(self, run: Run) -> SlotSpec:
        address = run.scratch_address
        rules = self.scratch_rules.get(address) or self.scratch_rules[f"scratchpads/{run.mission}"]
        return SlotSpec(address, SCRATCH_SLOT, SlotKind.SCRATCHPAD, SCRATCH_DESCRIPTION, rules, _NO_MISSIONS)


_NO_MISSIONS: frozenset[str] = frozenset()


def projects_by_folder(projects: Iterable[tuple[str, Project]]) -> dict[str, Project]:
    found: dict[str, Project] = {}
    for folder, project in projects:
        first = found.setdefault(folder, project)
        if first.mission != project.mission:
            raise ConfigError(
                project.declared_at,
                f"{folder} is already a folder of project `{first.mission}`, at {first.declared_at}",
                "List it in one of them",
            )
    return found
