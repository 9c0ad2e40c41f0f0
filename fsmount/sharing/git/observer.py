"""A linked memory's observer: it hears what has changed, finishes arrivals, and has the warnings."""

import contextlib
import zlib
from collections.abc import Collection

from fsmount.history import queries
from fsmount.history.database import Database, History, HistoryError
from fsmount.sharing.git.links import Conflict, Link
from fsmount.sharing.git.receiving import Arrival
from fsmount.sharing.git.syncing import GitLinks
from fsmount.vfs.observers.scanner import Scanner
from fsmount.vfs.slots import changes, service
from fsmount.vfs.slots.slot import Observer, Slot
from policy.addresses import SlotPath
from policy.branches import LARGEST_FILE, is_carried
from policy.callers import Author
from policy.notes.warnings import NoteWarning
from policy.notes.withholding import screen
from policy.text import without_bom

_MOST_WARNINGS = 50


class LinkObserver(Observer):
    def __init__(self, slot: Slot, links: GitLinks) -> None:
        self._slot, self._links, self._arrived = slot, links, set[str]()
        slot.on(changes.Changed, self._edited)
        slot.on(changes.Removed, self._edited)
        slot.on(changes.Recovered, self._recovered)
        slot.on(changes.Applied, self._applied)

    @property
    def _link(self) -> Link | None:
        return self._links.link_of(self._slot.spec.address)

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        if (link := self._link) and (paths := [path for path in paths if not path or is_carried(path)]):
            link.marked.update(paths)
            self._links.remote_of(link).worker.mark([False])

    async def _edited(self, change: changes.Changed | changes.Removed) -> None:
        if isinstance(change.caller, Arrival):
            self._arrived.add(change.path)

    async def _recovered(self, change: changes.Recovered) -> None:
        if (link := self._link) and link.record.arriving and link.record.arriving[1] == change.author:
            self._arrived.add(change.path)

    async def _applied(self, change: changes.Applied) -> None:
        """The base moves with the edit. After a crash between the two, the commit would arrive again."""
        paths, self._arrived = self._arrived, set()
        if paths and (link := self._link) and link.record.arriving:
            commit, author, origin = link.record.arriving
            with contextlib.suppress(HistoryError):
                await (history := link.core[History]).run(lambda db: self._sign(db, paths, author, origin))
                await history.commit()
            link.advance(commit, link.arriving)

    def _sign(self, db: Database, paths: Collection[str], author: Author, origin: str) -> None:
        for path in paths:
            if (head := queries.head(db, self._slot.spec.address, path)) and head.author == author:
                db.execute("UPDATE versions SET origin = ? WHERE id = ?", (origin, head.id))

    async def warnings(self) -> list[NoteWarning]:
        if (link := self._link) is None:
            return []
        withheld = {path: warning for path, warning in link.withheld.items() if path not in link.marked}
        # The writer is told at once, and not only after the next sync.
        scanner = next(one for one in self._slot.observers if isinstance(one, Scanner))
        for path in {one.path for one in await scanner.warnings() if one.kind == "secret"} & link.marked:
            text = await self._text(path) or b""
            if warning := screen(SlotPath(link.address, path), text, self._slot.spec.rules).warning:
                withheld[path] = warning
        refused = [
            NoteWarning(link.address, path, "refused", f"is on the branch, and was not taken in. {why}.")
            for path, why in link.record.refused.items()
        ]
        conflicts = [await self._standing(conflict) for conflict in link.record.conflicts]
        return [*filter(None, conflicts), *withheld.values(), *refused][:_MOST_WARNINGS]

    async def _text(self, path: str) -> bytes | None:
        with contextlib.suppress(OSError, ValueError):  # A commit may name any path.
            if is_carried(path):
                state = await service.read(self._slot, path, LARGEST_FILE)
                return state and state.data
        return None

    async def _standing(self, conflict: Conflict) -> NoteWarning | None:
        path, *checksums = conflict
        if (text := await self._text(path)) is None:
            return None
        told = "is another machine's version of a file that was changed here too. Ask the user to keep one."
        if any(checksums):
            lines = without_bom(text).split(b"\n")
            numbers = {zlib.crc32(line.rstrip(b"\r")): number for number, line in enumerate(lines, 1)}
            if not numbers.keys() >= set(checksums):
                return None
            first, second = sorted(numbers[checksum] for checksum in checksums)
            told = (
                f"has two wordings of a line that two machines changed, on lines {first} and {second}."
                " Take out the one that is wrong."
            )
        return NoteWarning(self._slot.spec.address, path, "conflict", told)
