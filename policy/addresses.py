"""A slot's address, which is its path in the tree, and the one way from what a user types to a slot."""

from collections.abc import Collection
from typing import NamedTuple

from policy.errors import UsageError
from policy.names import MISSION_SLOT, SCRATCH_SLOT, join, name_fault

SHARED, MISSIONS, SCRATCHPADS = "shared", "missions", "scratchpads"
_NAMES_BELOW = {SHARED: 1, MISSIONS: 1, SCRATCHPADS: 2}


class Address(str):
    """`shared/NAME`, `missions/MISSION` or `scratchpads/MISSION/RUN`."""

    __slots__ = ()

    @classmethod
    def of(cls, area: str, *names: str) -> "Address":
        return cls("/".join([area, *names]))

    @classmethod
    def of_slot(cls, name: str, mission: str, run: str = "") -> "Address":
        """Of the slot that a run of `mission` has under this `name`."""
        if name == SCRATCH_SLOT:
            return cls.of(SCRATCHPADS, mission, run)
        return cls.of(MISSIONS, mission) if name == MISSION_SLOT else cls.of(SHARED, name)

    @property
    def area(self) -> str:
        return self.partition("/")[0]

    @property
    def names(self) -> list[str]:
        """Those after the area."""
        return self.split("/")[1:]

    @property
    def is_memory(self) -> bool:
        return self.area != SCRATCHPADS

    @property
    def slot_name(self) -> str:
        """As an agent sees it."""
        return {MISSIONS: MISSION_SLOT, SCRATCHPADS: SCRATCH_SLOT}.get(self.area) or self.names[0]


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
    is_own = address.area == SHARED or address.names[0] == mission
    return [address, *([address.slot_name] if is_own else [])]


def resolve_slot(given: str, among: Collection[Address], mission: str | None, noun: str = "slot") -> Address:
    """`given` is an address, a slot's name, or a mission's for its memory. Raises UsageError."""
    wanted = given.rstrip("/")
    for address in among:
        if wanted in spellings(address, mission) or Address.of(MISSIONS, wanted) == address:
            return address
    if mission is None:
        raise UsageError(f"There is no {noun} `{given}`. There are: {', '.join(among) or 'none'}.")
    names = ", ".join(sorted(address.slot_name for address in among)) or "none"
    raise UsageError(f"Mission {mission} has no {noun} `{given}`. Its slots are: {names}.")
