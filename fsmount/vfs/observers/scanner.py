"""The warnings about what a note holds: secrets, merge conflicts and other encodings."""

from collections.abc import Collection, Sequence
from itertools import accumulate

import trio

from fsmount.vfs.observers.contents import ContentObserver, NoteEntry
from fsmount.vfs.slots.slot import Slot
from policy.addresses import SlotPath
from policy.names import is_within, join
from policy.notes.screening import LARGEST_SCANNED, encoding_faults, faults_in
from policy.notes.warnings import NoteWarning
from policy.remote import is_fetched_ahead

# A listing waits for the warnings. So it waits only for a scan that has just begun.
_TIMEOUT_SECONDS = 1.0
_MOST_IN_A_FILE, _MOST_WARNINGS = 20, 200


class Scanner(ContentObserver):
    largest_file = LARGEST_SCANNED

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self._written: set[str] = set()
        """Of a remote memory: the paths that were changed on this machine."""
        self._scans_secrets = slot.spec.rules.scan_secrets
        self._known: dict[str, int] = {}
        self._faults: dict[str, list[NoteWarning]] = {}

    async def drop_copies(self) -> None:
        self._scans_secrets, self._known, self._faults = self._slot.spec.rules.scan_secrets, {}, {}
        self._start_over()

    def changed(self, paths: Collection[str], *, is_outside: bool) -> None:
        if self._slot.traits.remote and not is_outside:
            self._written.update(paths)
        super().changed(paths, is_outside=is_outside)

    def _wants(self, path: str) -> bool:
        """A remote file is not fetched just for this. The machine that wrote it warns of it."""
        ways = accumulate(path.split("/"), join)
        is_at_hand = not self._slot.traits.remote or not self._written.isdisjoint(ways)
        return super()._wants(path) and (is_at_hand or is_fetched_ahead(self._slot.spec.rules, path))

    async def _stamps(self, tops: Sequence[str]) -> dict[str, int]:
        # A clean file below a folder that is gone may stay known: no other file has its stamp.
        faulty = (path for path in self._faults if any(is_within(path, top) for top in tops))
        paths = self._known if "" in tops else [*tops, *faulty]
        return {path: self._known[path] for path in paths if path in self._known}

    async def _store(self, batch: Sequence[NoteEntry], epoch: int) -> None:
        spec, secrets = self._slot.spec, self._scans_secrets

        def scan(entry: NoteEntry) -> list[NoteWarning]:
            place, data = SlotPath(spec.address, entry.path), entry.data or b""
            # A packet is the project's own text, which `redact` does not reach. Its secrets are only masked.
            others = faults_in(place, data, scan_secrets=secrets) if self._slot.traits.warnings else []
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
        if self._scans_secrets != self._slot.spec.rules.scan_secrets:
            await self.drop_copies()
        if self._slot.backend.health().is_listed:
            with trio.move_on_at((self._worker.busy_since or trio.current_time()) + _TIMEOUT_SECONDS):
                await self._worker.flush()
        return [fault for path in sorted(self._faults) for fault in self._faults[path]][:_MOST_WARNINGS]
