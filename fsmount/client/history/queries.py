"""The daemon's history and the mount's present, as the values that planning works on."""

import stat

from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.files import SlotFiles
from fsmount.client.paths import in_mount, in_tree
from policy.addresses import Address, SlotPath
from policy.errors import SlotfsError, UsageError
from policy.history.merging import CannotUndo
from policy.history.plans import State
from policy.history.steps import Trail
from policy.history.versions import Action, Version, version_in_name


class HistoryClient:
    """Also the `Records` of planning."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.files = SlotFiles(in_mount(daemon))
        self.memories = daemon.ask(protocol.ListMemories())

    def locate(self, given: str) -> SlotPath:
        place = in_tree(self.daemon, given)
        if not place.slot.is_memory:
            raise SlotfsError(f"{place} is in a scratchpad, which keeps no versions. Only memories do.")
        return place

    def refuse_unmounted(self, slot: Address) -> None:
        if slot not in self.memories:
            raise UsageError(f"There is no memory {slot}. The config has: {', '.join(self.memories)}.")

    def versions(self, within: SlotPath) -> list[Version]:
        """At or below it, oldest first."""
        return self.daemon.ask(protocol.ListVersions(within))

    def trail(self, run: str) -> Trail:
        return self.daemon.ask(protocol.GetTrail(run))

    def state(self, version: Version | None) -> State | None:
        if version is None or version.kind is None:
            return None
        content = self.daemon.ask(protocol.GetContent(version.id)) if version.content else None
        return State(version.kind, version.mode, content)

    def present(self, place: SlotPath) -> State | None:
        if place.slot not in self.memories:
            raise CannotUndo("its memory is no longer in the config")
        try:
            state = self.files.read(place, self.memories[place.slot].largest_file)
        except PermissionError:
            return self.state(self._last_known(place).get(place.path))
        except OSError as error:
            raise _out_of_reach(error) from None
        if state and not state.is_known and not state.mode & stat.S_IRUSR:
            return self.state(self._last_known(place).get(place.path)) or state
        return state

    def _last_known(self, within: SlotPath) -> dict[str, Version]:
        """By path. It stands in for what a mode keeps us from reading, until `carry_out` opens the way."""
        return {v.path: v for v in self.versions(within) if v.action is not Action.STRAY}

    def names(self, folder: SlotPath) -> list[str]:
        try:
            return self.files.names(folder)
        except PermissionError:
            parts = (path.rpartition("/") for path, last in self._last_known(folder).items() if last.kind)
            return [name for parent, _, name in parts if parent == folder.path]
        except OSError as error:
            raise _out_of_reach(error) from None


def _out_of_reach(error: OSError) -> CannotUndo:
    return CannotUndo(f"it cannot be reached ({error.strerror})")


def version_number(given: str) -> int:
    """From the number that `log` shows, or a version's file name under `history/`."""
    digits = given.removeprefix("v")
    number = (
        int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 19 else version_in_name(given)
    )
    if number is None:
        raise UsageError(f"`{given}` is no version. Give a number that `slotfs log` shows.")
    return number
