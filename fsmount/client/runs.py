"""A run, as the command that started it sees it."""

from collections.abc import Sequence
from typing import NamedTuple

from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.quick import working_folder
from fsmount.client.slots import Slots
from policy.addresses import Address
from policy.names import CONTEXT_FILE, SCRATCH_SLOT
from policy.runs.ids import new_id


class Bind(NamedTuple):
    name: str
    source: str
    read_only: bool = False


class StartedRun:
    def __init__(self, info: protocol.RunInfo, mountpoint: str) -> None:
        self.mission, self.id, self.expires, self.links = info.mission, info.id, info.expires, info.links
        self.mountpoint, self.unwritable = mountpoint, info.unwritable
        self.slots: dict[str, Address] = {address.slot_name: address for address in info.slots}
        """By name."""

    @property
    def has_scratchpad(self) -> bool:
        return SCRATCH_SLOT in self.slots

    @property
    def on_host(self) -> Slots:
        return Slots.in_mount(self.mission, self.mountpoint, self.slots.values())

    def binds(self) -> list[Bind]:
        """All that belongs in $SLOTFS_SLOTS."""
        slots = [Bind(name, f"{self.mountpoint}/{address}") for name, address in sorted(self.slots.items())]
        return [*slots, Bind(CONTEXT_FILE, f"{self.mountpoint}/context/{self.mission}.md", read_only=True)]

    def variables(self, slots_folder: str) -> dict[str, str]:
        variables = {"SLOTFS_SLOTS": slots_folder, "SLOTFS_RUN": self.id, "SLOTFS_MISSION": self.mission}
        scratch = f"{slots_folder}/{SCRATCH_SLOT}"
        return variables | ({"SLOTFS_SCRATCH": scratch, "TMPDIR": scratch} if self.has_scratchpad else {})


def start_run(
    daemon: Daemon,
    mission: str,
    name: str | None,
    program: str | None,
    writable: Sequence[str] = (),
    *,
    is_conversation: bool = False,
) -> StartedRun:
    """With a `program`, this process and its descendants are the run until it exits."""
    request = protocol.StartRun(
        mission,
        new_id() if name is None else name,
        program,
        working_folder(),
        list(writable),
        is_conversation,
    )
    return StartedRun(daemon.ask(request), daemon.mountpoint)
