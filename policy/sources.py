"""What a `backend` block says. Each kind of backend has a subclass of `Source`, beside its code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

from policy.config.readers import Readers
from policy.runs.sandbox import Secrets


class Locator(Protocol):
    """Finds the paths that one block names."""

    def real(self, path: str) -> str:
        """Raises ConfigError for one in the mount."""

    def spelt(self, path: str) -> str:
        """Absolute, with its links as they are."""


@dataclass(frozen=True)
class Source:
    """Equal sources are the same place. This one is a slot's usual folder in the store."""

    type: ClassVar[str] = "directory"
    is_remote: ClassVar[bool] = False
    settings: ClassVar[Readers] = {}
    """What its block may hold, beside `type`."""

    declared_at: str = field(default="", compare=False, kw_only=True)

    @classmethod
    def from_block(cls, settings: Mapping[str, Any], where: Callable[[str], str]) -> "Source":
        """`where` gives the line of a setting, or of the block if it lacks that. Raises ConfigError."""
        return cls()

    def located(self, locator: Locator) -> Self:
        """With real paths. May block. Raises ConfigError."""
        return self

    @property
    def folders(self) -> Sequence[str]:
        """On the host: the slot's own, then any that it may share with other slots."""
        return ()

    @property
    def key_files(self) -> Sequence[str]:
        """These must not lie in a slot."""
        return ()

    def secrets(self) -> Secrets:
        return Secrets(self.folders)


IN_STORE = Source()


@dataclass(frozen=True)
class PacketSource(Source):
    """A packet's folder: as its block has it, and once the config is loaded its real path."""

    path: str

    @property
    def folders(self) -> Sequence[str]:
        return (self.path,)
