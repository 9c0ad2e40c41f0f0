"""How much of the past a caller is shown. The owner sees all, and an agent its own project's."""

from typing import NamedTuple

from msgspec import structs

from fsmount.daemon.call import Call
from fsmount.daemon.router import require_owner
from fsmount.history.reports import LineEvent, Provenance, Trace, Work
from policy.addresses import MISSIONS, Address, split_address
from policy.slots import SlotSpec


class Sight(NamedTuple):
    mission: str | None = None
    """None for the owner."""
    memories: tuple[SlotSpec, ...] = ()
    """An agent's. Secrets are masked in these."""
    has_pages: bool = True

    def is_private(self, path: str) -> bool:
        """Whether no other project can have written there."""
        place = split_address(path)
        return not self.mission or bool(place and place.slot == Address.of(MISSIONS, self.mission))

    def has(self, path: str) -> bool:
        place = split_address(path)
        return not self.mission or any(place and place.slot == spec.address for spec in self.memories)

    def of_week(self, week: list[Work]) -> list[Work]:
        """In a shared memory, an agent sees only what its project's runs did."""
        for work in week:
            if self.mission and work.mission != self.mission:
                work.changes = [change for change in work.changes if self.is_private(change.path)]
            self._hide_page(work)
        return [work for work in week if work.changes]

    def of_trace(self, trace: Trace) -> Trace:
        if not self.mission:
            return trace
        return structs.replace(
            trace,
            history=[self._of_step(step, trace) for step in trace.history],
            readers=[reader for reader in trace.readers if reader.mission == self.mission],
            commands=[one for one in trace.commands if one.startswith(("slotfs remember", "slotfs forget"))],
        )

    def _of_step(self, step: LineEvent, trace: Trace) -> LineEvent:
        if step.mission == self.mission or self.is_private(step.path):
            self._hide_page(step)
            return step if step.conversation else structs.replace(step, said=[])
        return LineEvent(
            time=step.time,
            by="outside this project",
            mission=None,
            run=None,
            what=step.what,
            version=step.version,
            path=trace.path,
            text=trace.text,
            replaced=[],
        )

    def _hide_page(self, done: Provenance) -> None:
        if self.mission and (not self.has_pages or done.mission != self.mission):
            done.title = done.conversation = None

    async def warn_of_unusable(self, call: Call, slot: Address | None = None) -> None:
        for one in [spec.address for spec in self.memories] if self.mission and not slot else [slot]:
            await call.warn_of_unusable(one)


async def sight_of(call: Call) -> Sight:
    if call.is_owner and not call.caller.run:
        return Sight()
    if call.caller.is_other_user:  # The past has files that the kernel would have kept from it.
        require_owner(call)
    addresses = call.slots(mission := await call.mission())
    if Address.of(MISSIONS, mission) not in addresses and not call.caller.run:
        require_owner(call)  # Its sandbox may show only a shared slot.
    memories = call.core.slots.config.memories
    own = tuple(memories[one] for one in addresses if one in memories and one.traits.history)
    return Sight(mission, own, any(one.traits.imported for one in addresses))
