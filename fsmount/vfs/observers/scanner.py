"""The warnings about what a note holds: secrets, merge conflicts and other encodings."""

from collections.abc import Sequence

import trio

from backends.index import NoteEntry
from fsmount.vfs.observers.contents import ContentObserver
from fsmount.vfs.slots.changes import Created, Modified, Moved, Removed
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.addresses import SlotPath
from policy.names import is_within
from policy.notes.screening import LARGEST_SCANNED, encoding_faults, faults_in
from policy.notes.warnings import NoteWarning
from policy.remote import is_fetched_ahead

# A listing waits for the warnings. So it waits only for a scan that has just begun.
_TIMEOUT_SECONDS = 1.0
_MOST_IN_A_FILE, _MOST_WARNINGS = 20, 200


class Scanner(ContentObserver):
    largest_file = LARGEST_SCANNED

    def __init__(self, root: SlotRoot) -> None:
        super().__init__(root)
        self._written: set[str] = set()
        """Of a remote memory: the paths that were changed on this machine."""

    def _start_over(self) -> None:
        super()._start_over()
        self._scans_secrets = self._slot.spec.rules.scan_secrets
        self._known: dict[str, int] = {}
        self._faults: dict[str, list[NoteWarning]] = {}

    async def drop_copies(self) -> None:
        self._start_over()

    async def _changed(self, change: Created | Modified | Removed) -> None:
        if self._slot.is_remote:
            self._written.add(change.node.path)
        self._mark((change.node.path,))

    async def _moved(self, change: Moved) -> None:
        if self._slot.is_remote:
            self._written.update(new for move in change.moves for _, new, _ in move.each())
        await super()._moved(change)

    def _wants(self, path: str) -> bool:
        """A remote file is not fetched just for this. The machine that wrote it warns of it."""
        is_at_hand = not self._slot.is_remote or path in self._written
        return super()._wants(path) and (is_at_hand or is_fetched_ahead(self._slot.spec.rules, path))

    async def _stamps(self, tops: Sequence[str]) -> dict[str, int]:
        # A clean file below a folder that is gone may stay known: no other file has its stamp.
        faulty = (path for path in self._faults if any(is_within(path, top) for top in tops))
        paths = self._known if "" in tops else [*tops, *faulty]
        return {path: self._known[path] for path in paths if path in self._known}

    async def _store(self, batch: Sequence[NoteEntry], epoch: float) -> None:
        spec, secrets = self._slot.spec, self._scans_secrets

        def scan(entry: NoteEntry) -> list[NoteWarning]:
            place, data = SlotPath(spec.address, entry.path), entry.data or b""
            # A packet is the project's own text, which `redact` does not reach. Its secrets are only masked.
            others = [] if spec.is_packet else faults_in(place, data, scan_secrets=secrets)
            return encoding_faults(place, data, spec.rules) + others

        found = await trio.to_thread.run_sync(lambda: list(map(scan, batch)))
        for (path, stamp, _), faults in zip(batch, found, strict=True) if epoch == self._epoch else ():
            self._known.pop(path, None)
            self._faults.pop(path, None)
            if stamp is not None:
                self._known[path] = stamp
                if faults:
                    self._faults[path] = [f._replace(stamp=stamp) for f in faults[:_MOST_IN_A_FILE]]

    async def warnings(self) -> list[NoteWarning]:
        backend = self._slot.backend
        if self._scans_secrets != self._slot.spec.rules.scan_secrets:
            self._start_over()
        await self._slot.poll()
        for _ in range(2):  # The first round may have begun before the last change.
            if (self._marked or self._work is not None) and backend.health().is_listed:
                work = self._begin()
                with trio.move_on_at(self._began + _TIMEOUT_SECONDS):
                    await work.wait()
        return [fault for path in sorted(self._faults) for fault in self._faults[path]][:_MOST_WARNINGS]
