"""A mission's slots as folders, found alike inside a run and outside one."""

import json
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from fsmount.client.connection import Daemon
from fsmount.host.membership import Membership, current_run
from fsmount.host.places import Places
from policy.briefing import SCRATCH_BRIEF, Brief, missing_brief
from policy.errors import SlotfsError, UsageError
from policy.names import (
    BRIEF_FILE,
    CONTEXT_FILE,
    CONTROL_FOLDER,
    FACTS_FILE,
    MISSION_SLOT,
    OUTLINE_FILE,
    SCRATCH_SLOT,
)
from policy.oversize import Oversize

# A refusal older than this is not about the call that has just failed.
_FRESH_SECONDS = 5


class Slots(NamedTuple):
    mission: str
    folders: dict[str, str]
    """By name. Outside a run the scratchpad's is empty."""
    mountpoint: str | None = None
    """None inside a run."""

    def folder(self, name: str) -> str:
        """`name` may also be an address."""
        if self.folders.get(name):
            return self.folders[name]
        if name in (f"missions/{self.mission}", *(f"shared/{known}" for known in self.folders)):
            return self.folder("memory" if name.startswith("missions/") else name.partition("/")[2])
        known = ", ".join(sorted(name for name, folder in self.folders.items() if folder)) or "none"
        raise UsageError(f"Mission {self.mission} has no slot `{name}`. Its slots are: {known}.")

    def briefs(self, *, as_read: bool = True) -> list[Brief]:
        """Unless `as_read` is false, the run is taken to have read the notes in them."""
        from concurrent.futures import ThreadPoolExecutor

        file = BRIEF_FILE if as_read else OUTLINE_FILE
        with ThreadPoolExecutor() as pool:  # At once, so that waits for servers do not add up.
            return list(pool.map(lambda name: self._brief(name, file), self.folders))

    def _brief(self, name: str, file: str) -> Brief:
        if name == SCRATCH_SLOT:
            return SCRATCH_BRIEF
        try:
            return Brief.from_json(control_json(self.folders[name], file))
        except FileNotFoundError:
            return missing_brief(name, self.address(name))

    def address(self, name: str) -> str:
        """Of a memory."""
        return f"missions/{self.mission}" if name == MISSION_SLOT else f"shared/{name}"


def find_slots(places: Callable[[], Places], mission: str | None) -> Slots:
    """Outside a run, this mounts if needed."""
    if member := current_run():
        return _slots_of_this_run(member, mission)
    from fsmount.client.launch import ensure_mounted

    daemon = ensure_mounted(places()).daemon
    mission = choose_mission(daemon, mission)
    addresses = daemon.ask("slots", mission=mission)
    folders = {name: address and f"{daemon.mountpoint}/{address}" for name, address in addresses.items()}
    return Slots(mission, folders, daemon.mountpoint)


def choose_mission(daemon: Daemon, named: str | None, run: str | None = None) -> str:
    """The one that is `named`, else that of the `run` to be resumed, else the project's, else the default."""
    return str(daemon.ask("choose_mission", mission=named, name=run, folders=folders_around()))


def folders_around() -> list[str]:
    """Those that may name the working folder's project."""
    from fsmount.host.worktrees import project_folders

    try:
        return project_folders(os.getcwd())
    except FileNotFoundError:
        return []


def find_memory(places: Callable[[], Places], mission: str | None, name: str) -> str:
    """A slot's folder. The owner may name any shared memory or address, whatever the mission."""
    if not current_run() and name not in (MISSION_SLOT, SCRATCH_SLOT):
        from fsmount.client.launch import ensure_mounted

        daemon = ensure_mounted(places()).daemon
        memories = daemon.ask("memories")
        for address in (name.rstrip("/"), f"shared/{name}"):
            if address in memories:
                return f"{daemon.mountpoint}/{address}"
        raise UsageError(f"There is no memory `{name}`. There are: {', '.join(memories) or 'none'}.")
    return find_slots(places, mission).folder(name)


def _slots_of_this_run(member: Membership, mission: str | None) -> Slots:
    top, own = member.slots, member.mission
    if mission not in (None, own):
        raise SlotfsError(f"This run belongs to mission {own}, and cannot reach {mission}. Drop --mission.")
    try:
        return Slots(own, {name: f"{top}/{name}" for name in sorted(os.listdir(top)) if name != CONTEXT_FILE})
    except OSError as error:
        raise SlotfsError(
            f"Cannot list $SLOTFS_SLOTS, {top}: {error.strerror}. Outside a run, unset it."
        ) from None


def control_json(folder: str, name: str) -> dict[str, Any]:
    with open(f"{folder}/{CONTROL_FOLDER}/{name}", "rb", buffering=0) as file:
        fields: dict[str, Any] = json.loads(file.read())
    return fields


def facts_of(folder: str) -> dict[str, Any]:
    """Empty for a scratchpad that is bound directly, past the daemon."""
    try:
        return control_json(folder, FACTS_FILE)
    except (OSError, ValueError):
        return {}


def warnings_in(folder: str) -> list[Oversize]:
    return [Oversize(*warning) for warning in facts_of(folder).get("warnings", ())]


def explain(error: OSError, *folders: str) -> str:
    """Why this thread has just been refused in one of these slots, else its errno's text."""
    for folder in folders:
        refusal = facts_of(folder).get("refusal")
        if refusal and refusal["errno"] == error.errno and time.time() - refusal["time"] < _FRESH_SECONDS:
            return str(refusal["message"])
    return f"{error.strerror}."
