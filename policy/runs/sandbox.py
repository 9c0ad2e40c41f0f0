"""What a run's sandbox lets through, as the config and the command line set it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from policy.units import DAY

CACHE_KEEP = 30 * DAY
"""How long a mission's package caches outlast its latest run."""

READ_ONLY_ADVICE = (
    "In a run's sandbox only slots, `/tmp`, package caches and the working folder (under `slotfs agent`, its"
    " git work tree) are writable. The rest is read-only, as are git's hooks and agents' settings, and keys"
    " are hidden. If that stops you, ask the user to start with `--write PATH` or `--read PATH`, or for"
    " ssh-agent and signing to set `key_agents = true` in slotfs's `sandbox` block."
)
"""For the context."""

SET_ASIDE = ".from-run"
"""Ends the new name of a file that a run has added, and that could run code outside it."""

BUILD_FOLDERS = ("node_modules", ".venv", "venv", ".tox", "__pycache__", "build", "_deps", "target", ".cache")
"""Tools fill and delete these whole, so the repositories and settings in them are not guarded."""

Tmpdir = Literal["scratchpad", "private"]


class Secrets(NamedTuple):
    """What a sandbox has to keep from agents, for the sake of some backends."""

    folders: Sequence[str] = ()
    repositories: Sequence[tuple[str, Sequence[str]]] = ()
    """Each with its folders of memory, which a run that works in it may read."""
    files: Sequence[str] = ()
    variables: Sequence[str] = ()
    """These go, and any other of the same value."""
    variable_patterns: Sequence[str] = ()
    in_config: bool = False
    """Whether the config itself holds a password."""

    def joined(self, other: "Secrets") -> "Secrets":
        lists: list[Any] = [[*ours, *theirs] for ours, theirs in zip(self[:-1], other[:-1], strict=True)]
        return Secrets(*lists)._replace(in_config=self.in_config or other.in_config)


class SandboxSettings(NamedTuple):
    write: Sequence[str] = ()
    hide: Sequence[str] = ()
    devices: Sequence[str] = ()
    network: bool | None = None
    """None, here and below: not set."""
    direct_scratch: bool | None = None
    tmpdir: Tmpdir | None = None
    key_agents: bool | None = None
    read: Sequence[str] = ()

    def refined(self, by: "SandboxSettings") -> "SandboxSettings":
        """Lists add up, so that a mission's own block cannot uncover what is hidden from all."""
        return SandboxSettings(
            (*self.write, *by.write),
            (*self.hide, *by.hide),
            (*self.devices, *by.devices),
            self.network if by.network is None else by.network,
            self.direct_scratch if by.direct_scratch is None else by.direct_scratch,
            by.tmpdir or self.tmpdir,
            self.key_agents if by.key_agents is None else by.key_agents,
            (*self.read, *by.read),
        )

    @property
    def has_network(self) -> bool:
        return self.network is not False


class HiddenPaths(NamedTuple):
    """What a sandbox must not show."""

    home: str
    config: str
    config_files: list[str]
    config_texts: list[str]
    secrets: Secrets
    packets: Sequence[str] = ()
    """Their folders."""
