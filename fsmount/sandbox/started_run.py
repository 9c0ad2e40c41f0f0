"""A run, as the command that started it sees it."""

from typing import NamedTuple

from msgspec import Struct

from policy.addresses import Address
from policy.names import CONTEXT_FILE, SCRATCH_SLOT


class Bind(NamedTuple):
    name: str
    source: str
    read_only: bool = False


class StartedRun(Struct):
    mission: str
    id: str
    mountpoint: str
    slots: dict[str, Address]
    """By name."""
    expires: str | None = None
    links: str = ""
    """Where its slots are linked when it has no sandbox."""
    unwritable: list[Address] = []
    """Those of its slots in which it can make no file just now."""
    binds_read_only: bool = False
    """Whether its memories are to be bound so. A sandbox without a scratchpad shows us no run to refuse."""

    @property
    def has_scratchpad(self) -> bool:
        return SCRATCH_SLOT in self.slots

    def binds(self) -> list[Bind]:
        """All that belongs in $SLOTFS_SLOTS."""
        slots = [
            Bind(name, f"{self.mountpoint}/{address}", self.binds_read_only and address.is_memory)
            for name, address in sorted(self.slots.items())
        ]
        return [*slots, Bind(CONTEXT_FILE, f"{self.mountpoint}/context/{self.mission}.md", read_only=True)]

    def variables(self, slots_folder: str) -> dict[str, str]:
        variables = {"SLOTFS_SLOTS": slots_folder, "SLOTFS_RUN": self.id, "SLOTFS_MISSION": self.mission}
        scratch = f"{slots_folder}/{SCRATCH_SLOT}"
        return variables | ({"SLOTFS_SCRATCH": scratch, "TMPDIR": scratch} if self.has_scratchpad else {})
