"""The one decision: may this caller do this to this path of this slot?"""

import errno
import re
import stat
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from policy.access.links import decide_leaving_link, stays_inside
from policy.addresses import PACKETS, SHARED, Address
from policy.callers import Caller
from policy.config.model import Config
from policy.edits import Edit, Kind
from policy.errors import Refusal
from policy.kinds import TRAITS
from policy.names import CONTROL_FOLDER, NO_MISSION, PROPOSE_PATH, RECORD_FILE, STAGING_PREFIX, WARNINGS_FILE
from policy.slots import SlotSpec


class Act(Enum):
    READ = auto()
    CHANGE = auto()
    """Content or times."""
    SET_ACCESS = auto()
    """Another mode, owner or group. The decision is given the new mode."""
    CREATE = auto()
    """A new name, by any route: also the destination of a rename."""
    HARD_LINK = auto()
    """A further name for an existing file."""
    REMOVE = auto()
    """Also the source of a rename."""
    PROPOSE = auto()
    """Changes nothing in the slot, so it is open to whoever may read it."""


def decide(caller: Caller, slot: SlotSpec, act: Act, path: str, mode: int = stat.S_IFREG) -> None:
    """Raise a Refusal, or return. `mode` gives the type of the file at `path`."""
    if caller.run is not None and caller.run.mission == NO_MISSION:
        reason = "It is not known which project this call belongs to"
        raise Refusal(errno.EACCES, path, reason, "Use a slotfs command or tool, which says more")
    if caller.run is not None and not reaches(caller, slot):
        raise Refusal(
            errno.EACCES,
            path,
            f"{slot.address} is not one of the slots of run {caller.run.id}",
            "Use the slots in $SLOTFS_SLOTS; a mission lists its shared ones under `memories` and `packets`",
        )
    if act is Act.READ:
        return
    if TRAITS[slot.kind].imported:
        if (act is Act.REMOVE and caller.is_owner) or (act is Act.CREATE and caller.author.revives):
            return
        reason = "Conversations are a record of what was said, and read-only"
        raise Refusal(errno.EROFS, path, reason, "Write in another slot; the owner may delete one")
    if not TRAITS[slot.kind].writable:
        raise Refusal(
            errno.EROFS,
            path,
            f"{slot.name} is a packet, which is read-only",
            "Write in another slot; the owner changes a packet in its own folder, beside the config",
        )
    if caller.is_retro:
        raise Refusal(errno.EROFS, path, "A retro or a clean-up only reads here", "Do as its prompt says")
    if act is Act.PROPOSE:
        return
    if not caller.is_owner:
        _decide_agents_change(caller, slot, path, mode)
        if act is Act.SET_ACCESS and not path and (slot.is_memory or ~mode & stat.S_IRWXU):
            reason = "Only the owner sets who may enter a slot"
            raise Refusal(errno.EPERM, path, reason, "Change what is inside it" + _why_not_owner(caller))
    if act is Act.CREATE or act is Act.HARD_LINK:
        _decide_new_name(slot, act, path, mode)


def decide_edit(caller: Caller, slot: SlotSpec, edit: Edit) -> None:
    """Decide on an edit as on the file calls that it stands for."""
    path, old, new, _ = edit
    if not slot.is_memory:
        raise Refusal(errno.EPERM, path, "slotfs makes no edits in a scratchpad", "Write the file yourself")
    if not {"", ".", ".."}.isdisjoint(path.split("/")) or "\0" in path:
        raise Refusal(errno.EINVAL, path, "This is no path in the slot", "Name a file in it")
    if old and new and (edit.is_rewrite or edit.sets_mode_only):
        decide(caller, slot, Act.CHANGE if old.mode == new.mode else Act.SET_ACCESS, path, new.st_mode)
        return
    if old:
        decide(caller, slot, Act.REMOVE, path, old.st_mode)
    if new:
        decide(caller, slot, Act.CREATE, path, new.st_mode)
    if new and new.kind is Kind.LINK and not stays_inside(path, (new.data or b"").decode(errors="replace")):
        decide_leaving_link(caller, slot, path, making=True, to_public_program=False)


def reaches(caller: Caller, slot: SlotSpec) -> bool:
    run = caller.run
    if run is None:
        return True
    return run.mission in slot.missions if slot.is_memory else slot.address == run.scratch_address


def _decide_agents_change(caller: Caller, slot: SlotSpec, path: str, mode: int) -> None:
    if caller.only_reads_memories and slot.is_memory:
        reason = "This run was started with --read-only, so it cannot change a memory"
        raise Refusal(errno.EROFS, path, reason, "Write in the scratchpad")
    if slot.rules.read_only:
        raise Refusal(
            errno.EROFS,
            path,
            f"{slot.address} is read-only for agents",
            "Ask the owner to make the change" + _why_not_owner(caller),
        )
    if slot.protects(path, stat.S_ISDIR(mode)):
        proposing = (
            f", or suggest it: `slotfs propose`, the tool `propose`, or {PROPOSE_PATH}"
            if slot.is_memory
            else ""
        )
        raise Refusal(
            errno.EACCES,
            path,
            "This path is protected from agents",
            f"Ask the owner to make the change{proposing}" + _why_not_owner(caller),
        )


def _why_not_owner(caller: Caller) -> str:
    if caller.run is not None:
        return ""
    return (
        ". You count as an agent because you are another user or in another mount namespace,"
        " as Flatpak and Snap programs are; the owner can use an editor that runs on the host"
    )


def _decide_new_name(slot: SlotSpec, act: Act, path: str, mode: int) -> None:
    if is_reserved(slot, path):
        raise reserved_name(path)
    # A file manager makes one at the top of a mount, which in a sandbox each slot is.
    if path.startswith(".Trash") and re.fullmatch(r"\.Trash(-[0-9]+)?", path):
        raise Refusal(
            errno.EPERM, path, "A slot has no trash", "Delete instead; in a memory, history can undo that"
        )
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        raise Refusal(errno.EPERM, path, "A slot cannot hold a device", "Use the one in /dev")
    if not slot.is_memory:
        return
    if act is Act.HARD_LINK:
        raise Refusal(errno.EPERM, path, "Memory holds no hard links", "Copy the file, or use a symlink")
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        raise Refusal(errno.EPERM, path, "Memory holds no FIFOs or sockets", "Make it in a scratchpad")


def is_reserved(slot: SlotSpec, path: str) -> bool:
    if path == WARNINGS_FILE:
        return slot.traits.warnings
    if path == RECORD_FILE:
        return not slot.is_memory
    return path == CONTROL_FOLDER or (path.startswith(STAGING_PREFIX) and slot.is_memory)


def reserved_name(path: str) -> Refusal:
    return Refusal(errno.EPERM, path, "This name belongs to slotfs", "Choose another name")


def synthetic(path: str) -> Refusal:
    """For a change to anything that slotfs makes up: the levels above the slots, and `.slot/`."""
    return Refusal(
        errno.EROFS,
        path,
        "This part of the tree is generated and read-only",
        "Write inside a slot; slots are added and removed in the config",
    )


def decide_move(source: str, destination: str, path: str) -> None:
    """For a rename or a hard link, given the two slots' addresses."""
    if source != destination:
        # Of all errors only this one makes `mv` copy, and so meet the destination's rules.
        raise Refusal(
            errno.EXDEV, path, "A rename or hard link cannot leave its slot", "Copy it; `mv` does so itself"
        )


def decide_scratchpad_change(caller: Caller, path: str) -> None:
    """For `mkdir` and `rmdir` in `scratchpads/<mission>/`."""
    if not caller.is_owner:
        raise Refusal(
            errno.EROFS,
            path,
            "Only the owner starts and ends scratchpads",
            "Use your own run's scratchpad" + _why_not_owner(caller),
        )


def slots_in_reach(
    caller: Caller, mission: str, addresses: Sequence[Address], door: Address, bound_mission: str | None
) -> list[Address]:
    """Which of a mission's slots an agent outside any run may use, having come through the slot `door`.

    Its sandbox may show just that one. So it gets the others only if `door` is the mission's own, or if its
    sandbox has the mission's context bound.
    """
    is_shown = mission == bound_mission or (door.area not in (SHARED, PACKETS) and door.names[0] == mission)
    allowed = (address for address in addresses if not (address.traits.imported and caller.is_other_user))
    return [address for address in allowed if is_shown or address == door]


def recall_scope(caller: Caller, config: Config, door: Address) -> Sequence[Address]:
    """The slots that a query in the `.slot/recall/` of `door` covers."""
    if not caller.run and door.area in (SHARED, PACKETS):
        return [door]
    mission = caller.run.mission if caller.run else door.names[0]
    return slots_in_reach(caller, mission, config.mission(mission).readable, door, mission)


def decide_context(caller: Caller, mission: str) -> None:
    if caller.run is not None and caller.run.mission != mission:
        raise Refusal(
            errno.EACCES,
            f"context/{mission}.md",
            "This is another mission's context",
            "Read your own CONTEXT.md",
        )


def decide_quoting(slot: SlotSpec, modes: Iterable[int]) -> None:
    """For a text that quotes a memory to another user. `modes` are those of all that it may draw on."""
    for mode in modes:
        needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(mode) else 0)
        if mode & needed != needed:
            reason = f"{slot.address} holds something that not every user may read"
            raise Refusal(errno.EACCES, "", reason, "Read its files instead, or ask the owner")


def permitted_mode(caller: Caller, mode: int) -> int:
    """The permission bits to store. The mount is nosuid, but the store behind it may not be."""
    if caller.is_owner or stat.S_ISDIR(mode):
        return stat.S_IMODE(mode)
    return stat.S_IMODE(mode) & ~(stat.S_ISUID | stat.S_ISGID)


def over_quota(path: str, quota: str) -> Refusal:
    return Refusal(
        errno.EDQUOT,
        path,
        f"The scratchpad is at its quota of {quota}",
        "Delete files, or ask the owner to raise `scratch_quota`",
    )
