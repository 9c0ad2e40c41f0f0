"""Requests that remove content for good."""

import contextlib
import os
import stat
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import trio

from backends.history import redaction, retention, scrubbing
from backends.history.database import History
from backends.inbox import Inbox
from backends.interface import Stat, permitting
from fsmount import protocol
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.routing import Router
from fsmount.vfs.fuse.session import FuseSession
from fsmount.vfs.nodes import Handle
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import files
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import read_target
from policy.addresses import SlotPath
from policy.callers import OWNER, Caller
from policy.history.redacting import Secret, lines_in
from policy.history.versions import is_versioned
from policy.units import MIB

_CHUNK = 16 * MIB
_LARGEST_REWRITE = 256 * MIB


class RedactionRequests:
    def __init__(
        self,
        router: Router[int],
        config: ConfigWatch,
        slots: SlotRegistry,
        history: History,
        inbox: Inbox,
        indexes: Path,
        session: FuseSession,
    ) -> None:
        self._config, self._slots, self._history, self._inbox = config, slots, history, inbox
        self._indexes, self._session = indexes, session
        router.add(protocol.PlanRedaction, self._plan)
        router.add(protocol.RedactVersions, self._redact_versions)
        router.add(protocol.RedactText, self._redact_text)

    async def _plan(self, pid: int, request: protocol.PlanRedaction) -> protocol.Redaction:
        within = request.within
        present = {line async for text in self._texts_within(within) for line in lines_in(text)}
        chosen = await self._history.read(lambda db: redaction.select(db, within, request.version, present))
        still_in = []
        for place in dict.fromkeys(version.place for version in chosen.versions):
            if any(
                [
                    content in text
                    async for text in self._texts_within(place)
                    for content in chosen.distinctive
                ]
            ):
                still_in.append(place)
        return protocol.Redaction(chosen.versions, still_in)

    async def _texts_within(self, place: SlotPath) -> AsyncIterator[bytes]:
        """Of the files that are at or below `place` now, as far as history would keep them."""
        if place.slot not in self._slots.config.memories:
            return
        slot = self._slots.root_of(place.slot).slot
        for path in [place.path, *(path for path, _ in await slot.backend.walk(place.path))]:
            with contextlib.suppress(OSError):
                yield (await slot.backend.peek(path, 0, slot.spec.rules.history_max_file))[1]

    async def _redact_versions(self, pid: int, request: protocol.RedactVersions) -> list[int]:
        await self._drop_indexes()
        return await retention.erase(self._history, lambda db: redaction.redact(db, request.versions))

    async def _drop_indexes(self) -> None:
        """They keep the words of earlier contents. Each is made anew from the present notes."""
        for slot in self._slots.readable:
            for observer in slot.observers:
                await observer.drop_copies()
        for file in self._indexes.glob("*/*.db*"):  # Also those of memories that have left the config.
            file.unlink(missing_ok=True)

    async def _redact_text(self, pid: int, request: protocol.RedactText) -> protocol.TextRedaction:
        secret, dry_run = Secret(request.text), request.dry_run
        await self._config.refresh()
        report, named = protocol.TextRedaction([], [], [], [], []), set[SlotPath]()
        # The notes come first: history saves what they held, and is scrubbed afterwards.
        for address in self._slots.config.memories:
            notes = _Notes(self._slots.root_of(address), secret, report, dry_run=dry_run)
            named |= await notes.scrub(Caller(pid, OWNER))
            await notes.scrub_deleted(Caller(pid, OWNER), self._session.handles)

        if not dry_run:
            await self._drop_indexes()

        found = await self._history.read(lambda db: scrubbing.scrub(db, secret, named, None))
        if not dry_run:
            found = await retention.erase(self._history, lambda db: scrubbing.scrub(db, secret, named, found))
        report.versions, unreadable, _ = found
        report.proposals = await self._inbox.scrub(secret, dry_run=dry_run)
        report.left += [
            f"Some versions of {slot} are under another key. Configure that one, and redact again."
            for slot in unreadable
        ]
        report.left += self._inbox.problems
        return report


class _Notes:
    """One memory's present files."""

    def __init__(
        self, root: SlotRoot, secret: Secret, report: protocol.TextRedaction, *, dry_run: bool
    ) -> None:
        self._root, self._secret, self._report, self._dry_run = root, secret, report, dry_run

    async def scrub(self, caller: Caller) -> set[SlotPath]:
        """Returns the paths that have the secret in their names."""
        slot, report, named = self._root.slot, self._report, set()
        top = SlotPath(slot.spec.address)
        try:
            await slot.backend.stat("")
            entries = await slot.backend.walk("", is_versioned, strict=True)
        except OSError as error:
            report.left.append(
                f"{top} was not searched in full: {_cause(error)}. Mend that, and redact again."
            )
            entries = await slot.backend.walk("", is_versioned)
        for path, st in entries:
            place = top / path
            if self._secret.is_in(os.fsencode(path)):
                named.add(place)
            if self._secret.is_in(os.fsencode(path.rpartition("/")[2])):
                report.left.append(f"{self._shown(place)} has it in its name. Rename it, and redact again.")
            try:
                await self._scrub_entry(caller, place, st)
            except OSError as error:
                report.left.append(
                    f"{self._shown(place)} may have it: {_cause(error)}. Mend that, and redact again."
                )
            await trio.lowlevel.checkpoint()
        return named

    async def scrub_deleted(self, caller: Caller, handles: Iterable[Handle]) -> None:
        """History takes in such a file when its writer closes it."""
        for node in {handle.node for handle in handles if handle.writable}:
            if isinstance(node, FileNode) and node.root is self._root and not node.present:
                place = self._shown(SlotPath(node.slot.spec.address, node.path))
                try:
                    with contextlib.closing((await node.open(os.O_RDONLY))[0]) as file:
                        if not self._secret.is_in(await file.read(0, min(node.size, _LARGEST_REWRITE))):
                            continue
                    if not self._dry_run:
                        await files.rewrite(caller, self._root, node, self._edit)
                    self._report.notes.append(place)
                except OSError:
                    self._report.left.append(f"The deleted {place} is open. Close it, and redact again.")

    def _edit(self, node: FileNode, data: bytes) -> bytes:
        secret = self._secret
        return secret.blanked_in(data) if files.has_positioned_writer(node) else secret.removed_from(data)

    def _shown(self, place: SlotPath) -> SlotPath:
        return place._replace(path=self._secret.removed_from_name(place.path))

    async def _scrub_entry(self, caller: Caller, place: SlotPath, st: Stat) -> None:
        slot, secret, report = self._root.slot, self._secret, self._report
        if stat.S_ISDIR(st.st_mode) and not is_versioned(place.path):
            report.repositories.append(self._shown(place))
        elif stat.S_ISLNK(st.st_mode) and secret.is_in(os.fsencode(await read_target(slot, place.path))):
            report.left.append(
                f"{self._shown(place)} is a link whose target has it. Remove it, and redact again."
            )
        elif stat.S_ISREG(st.st_mode) and await self._holds(place.path, st.st_size):
            if st.st_size > _LARGEST_REWRITE:
                report.left.append(
                    f"{self._shown(place)} has it, and is over 256 MiB. Edit or delete it yourself."
                )
                return
            if not self._dry_run:
                async with _writable(slot, place.path, st):
                    await files.rewrite(caller, self._root, place.path, self._edit)
            report.notes.append(self._shown(place))

    async def _holds(self, path: str, size: int) -> bool:
        for offset in range(0, size, _CHUNK):
            _, chunk = await self._root.slot.backend.peek(path, offset, _CHUNK + self._secret.longest)
            if self._secret.is_in(chunk):
                return True
        return False


@contextlib.asynccontextmanager
async def _writable(slot: Slot, path: str, st: Stat) -> AsyncIterator[None]:
    """A file that someone has made read-only is redacted all the same."""
    if st.st_mode & stat.S_IWUSR or os.geteuid() == 0:
        yield
        return
    with contextlib.closing(await slot.backend.hold(path)) as held:
        async with permitting(held):
            yield


def _cause(error: OSError) -> str:
    return str(error.strerror).rstrip(".")
