"""A run, as the command that started it sees it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fsmount.client.connection import Daemon, in_run
from fsmount.client.launch import ensure_mounted
from fsmount.client.slots import Slots, find_slots
from fsmount.host.places import Places
from policy.errors import UsageError
from policy.names import CONTEXT_FILE, SCRATCH_SLOT


class Bind(NamedTuple):
    name: str
    source: str
    read_only: bool = False


class StartedRun(NamedTuple):
    mission: str
    id: str
    expires: str | None
    slots: dict[str, str]
    """Addresses, by name."""
    links: str
    """Where its slots are linked when it has no sandbox."""
    mountpoint: str

    @property
    def has_scratchpad(self) -> bool:
        return SCRATCH_SLOT in self.slots

    def binds(self) -> list[Bind]:
        """All that belongs in $SLOTFS_SLOTS."""
        slots = [Bind(name, f"{self.mountpoint}/{address}") for name, address in sorted(self.slots.items())]
        return [*slots, Bind(CONTEXT_FILE, f"{self.mountpoint}/context/{self.mission}.md", read_only=True)]

    def variables(self, slots_folder: str) -> dict[str, str]:
        variables = {"SLOTFS_SLOTS": slots_folder, "SLOTFS_RUN": self.id, "SLOTFS_MISSION": self.mission}
        scratch = f"{slots_folder}/{SCRATCH_SLOT}"
        return variables | ({"SLOTFS_SCRATCH": scratch, "TMPDIR": scratch} if self.has_scratchpad else {})


def start_run(
    daemon: Daemon, mission: str | None, name: str | None, *, hold: bool, writable: Sequence[str] = ()
) -> StartedRun:
    """With `hold`, this process and its descendants are the run until it exits."""
    reply = daemon.ask("start_run", mission=mission, name=name, hold=hold, writable=list(writable))
    return StartedRun(**reply, mountpoint=daemon.mountpoint)


def join_or_start(places: Callable[[], Places], mission: str | None, name: str | None) -> Slots:
    """The slots of the run that this process is in. If it is in none, it becomes one."""
    if in_run():
        if name is not None:
            raise UsageError("This process is in a run already. Drop --id.")
        return find_slots(places, mission)
    run = start_run(ensure_mounted(places()).daemon, mission, name, hold=True)
    return Slots(run.mission, {slot: f"{run.mountpoint}/{address}" for slot, address in run.slots.items()})
