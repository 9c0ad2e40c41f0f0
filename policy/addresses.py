"""A slot's address, which is its path in the tree, and the one way from what a user types to a slot."""

from collections.abc import Collection
from typing import NamedTuple

from policy.errors import UsageError
from policy.kinds import TRAITS, SlotKind, Traits
from policy.names import (
    CONVERSATIONS_SLOT,
    MISSION_SLOT,
    PACKET_PREFIX,
    SCRATCH_SLOT,
    canonical,
    join,
    name_fault,
)

SHARED, MISSIONS, PACKETS, SCRATCHPADS = "shared", "missions", "packets", "scratchpads"
CONVERSATIONS = CONVERSATIONS_SLOT
_KINDS = {
    SHARED: SlotKind.SHARED,
    MISSIONS: SlotKind.MISSION,
    PACKETS: SlotKind.PACKET,
    CONVERSATIONS: SlotKind.CONVERSATIONS,
    SCRATCHPADS: SlotKind.SCRATCHPAD,
}
_SLOT_NAMES = {MISSIONS: MISSION_SLOT, CONVERSATIONS: CONVERSATIONS_SLOT, SCRATCHPADS: SCRATCH_SLOT}
_NAMES_BELOW = {SHARED: 1, MISSIONS: 1, PACKETS: 1, CONVERSATIONS: 1, SCRATCHPADS: 2}


class Address(str):
    """Such as `shared/NAME`, `missions/MISSION`, `conversations/MISSION` or `scratchpads/MISSION/RUN`."""

    __slots__ = ()

    @classmethod
    def of(cls, area: str, *names: str) -> "Address":
        return cls("/".join([area, *names]))

    @classmethod
    def of_slot(cls, name: str, mission: str, run: str = "") -> "Address":
        """Of the slot that a run of `mission` has under this `name`."""
        if name == SCRATCH_SLOT:
            return cls.of(SCRATCHPADS, mission, run)
        if name.startswith(PACKET_PREFIX):
            return cls.of(PACKETS, name.removeprefix(PACKET_PREFIX))
        area = next((area for area, own in _SLOT_NAMES.items() if own == name), None)
        return cls.of(area, mission) if area else cls.of(SHARED, name)

    @property
    def area(self) -> str:
        return self.partition("/")[0]

    @property
    def names(self) -> list[str]:
        """Those after the area."""
        return self.split("/")[1:]

    @property
    def kind(self) -> SlotKind:
        return _KINDS[self.area]

    @property
    def traits(self) -> Traits:
        """As far as the address tells: the config says whether it is remote."""
        return TRAITS[self.kind]

    @property
    def is_memory(self) -> bool:
        """Packets and conversations count: they are searched and guarded like a memory."""
        return self.area != SCRATCHPADS

    @property
    def slot_name(self) -> str:
        """As an agent sees it."""
        if self.area == PACKETS:
            return PACKET_PREFIX + self.names[0]
        return _SLOT_NAMES.get(self.area) or self.names[0]


class SlotPath(NamedTuple):
    slot: Address
    path: str = ""
    """In the slot. Empty for its top folder."""

    def __str__(self) -> str:
        return f"{self.slot}/{self.path}" if self.path else str.__str__(self.slot)

    def __truediv__(self, name: str) -> "SlotPath":
        return SlotPath(self.slot, join(self.path, name))


def is_area(name: str) -> bool:
    return name in _NAMES_BELOW


def split_address(path: str) -> SlotPath | None:
    """A path of the tree, as its slot and the path in that. None if it is in no slot."""
    area, *names = path.split("/")
    depth = _NAMES_BELOW.get(area, len(names) + 1)
    if len(names) < depth or any(map(name_fault, names[:depth])):
        return None
    return SlotPath(Address.of(area, *names[:depth]), "/".join(names[depth:]))


def spellings(address: Address, mission: str | None) -> list[str]:
    """What may stand for it. `memory` and `scratchpad` are those of `mission`."""
    is_own = address.area in (SHARED, PACKETS) or address.names[0] == mission
    return [address, *([address.slot_name] if is_own else [])]


def resolve_slot(given: str, among: Collection[Address], mission: str | None, noun: str = "slot") -> Address:
    """`given` is an address, a slot's name, or a mission's for its memory. Raises UsageError."""
    wanted = given.rstrip("/")
    for form in (str, canonical):
        for address in among:
            own = address.names[:1] if address.area == MISSIONS else []
            if form(wanted) in map(form, [*spellings(address, mission), *own]):
                return address
    if mission is None:
        raise UsageError(f"There is no {noun} `{given}`. There are: {', '.join(among) or 'none'}.")
    names = ", ".join(sorted(address.slot_name for address in among)) or "none"
    raise UsageError(f"Mission {mission} has no {noun} `{given}`. Its slots are: {names}.")
