"""What each kind of slot can do."""

from enum import StrEnum
from typing import NamedTuple


class SlotKind(StrEnum):
    SHARED = "shared"
    MISSION = "mission"
    PACKET = "packet"
    CONVERSATIONS = "conversations"
    SCRATCHPAD = "scratchpad"


class Traits(NamedTuple):
    writable: bool
    """Whether it can be changed through slotfs at all. The rules then say what an agent may change."""
    history: bool
    """Whether it keeps versions. Then it also has the stale guard, `remember`, proposals and skills."""
    recall: bool
    """Whether `recall` and the context cover it."""
    warnings: bool
    """Whether notes that are too long or hold a secret raise warnings."""
    quota: bool
    imported: bool = False
    """Whether `import` fills it. Then the owner may delete and restore a file, and it is shown once it has a
    folder."""
    remote: bool = False
    """Whether a server holds it. Then a call may wait long, and no file is fetched unless it is needed."""


_MEMORY = Traits(writable=True, history=True, recall=True, warnings=True, quota=False)
TRAITS = {
    SlotKind.SHARED: _MEMORY,
    SlotKind.MISSION: _MEMORY,
    SlotKind.PACKET: Traits(writable=False, history=False, recall=True, warnings=False, quota=False),
    SlotKind.CONVERSATIONS: Traits(
        writable=False, history=False, recall=True, warnings=False, quota=False, imported=True
    ),
    SlotKind.SCRATCHPAD: Traits(writable=True, history=False, recall=False, warnings=False, quota=True),
}
