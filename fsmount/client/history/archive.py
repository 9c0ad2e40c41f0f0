"""The daemon's history, as values."""

import base64
from typing import Any

from fsmount.client.connection import Daemon
from fsmount.client.history.states import State
from fsmount.client.paths import Place, in_tree
from policy.callers import Author
from policy.errors import SlotfsError, UsageError
from policy.versions import Version, version_from, version_in_name


class Archive:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.largest_file: dict[str, int] = daemon.ask("memories")
        """By address."""

    def locate(self, given: str) -> Place:
        place = in_tree(self._daemon, given)
        if place.slot.startswith("scratchpads/"):
            raise SlotfsError(f"{place} is in a scratchpad, which keeps no versions. Only memories do.")
        return place

    def place(self, slot: str, path: str) -> Place:
        return Place(slot, f"{self._daemon.mountpoint}/{slot}", path)

    def refuse_unmounted(self, slot: str) -> None:
        if slot not in self.largest_file:
            raise UsageError(f"There is no memory {slot}. The config has: {', '.join(self.largest_file)}.")

    def versions(
        self, place: Place | None, run: str | None = None, limit: int | None = None
    ) -> list[Version]:
        """At or below `place`, oldest first."""
        slot, path = (place.slot, place.path) if place else (None, "")
        return _versions(self._daemon.ask("versions", slot=slot, path=path, run=run, limit=limit))

    def trail(self, run: str) -> tuple[Author, list[Version]]:
        author, versions = self._daemon.ask("trail", run=run)
        return Author(*author), _versions(versions)

    def state(self, version: Version | None) -> State | None:
        if version is None or version.kind is None:
            return None
        content = self._daemon.ask("content", version=version.id) if version.content else None
        return State(version.kind, version.mode, None if content is None else base64.b64decode(content))

    def act_as(self, prefix: str) -> str:
        """Returns the id by which this process's changes can be undone."""
        return str(self._daemon.ask("act_as", prefix=prefix))

    def redact(self, place: Place, version: int | None, *, dry_run: bool) -> list[Version]:
        return _versions(
            self._daemon.ask("redact", slot=place.slot, path=place.path, version=version, dry_run=dry_run)
        )


def _versions(rows: list[Any]) -> list[Version]:
    return [version_from(row) for row in rows]


def version_number(given: str) -> int:
    """From the number that `log` shows, or a version's file name under `history/`."""
    digits = given.removeprefix("v")
    number = (
        int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 19 else version_in_name(given)
    )
    if number is None:
        raise UsageError(f"`{given}` is no version. Give a number that `slotfs log` shows.")
    return number


def pick(versions: list[Version], place: Place, number: int) -> Version:
    for version in versions:
        if version.id == number and version.path == place.path:
            return version
    raise SlotfsError(f"{place} has no version {number}. `slotfs log {place}` shows the ones it has.")
