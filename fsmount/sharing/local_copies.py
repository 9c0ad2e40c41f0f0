"""A teammate's `redact` in what this machine keeps beside a remote memory. It blocks.

That is the conversations of the missions that have the memory, and its notes and versions from before it
was remote. A teammate reaches nothing else.
"""

import os
import stat
from collections.abc import Callable
from pathlib import Path

from backends.store import Store, folder_of
from fsmount.conversations import upkeep
from fsmount.conversations.archive import Archive, locked_archive
from fsmount.conversations.pages import unquoted
from fsmount.conversations.redaction import record_redaction, redacted_fingerprints
from policy.addresses import CONVERSATIONS, Address
from policy.fingerprints import Fingerprint, secrets_in
from policy.slots import SlotSpec


def redact(
    store: Store,
    memory: SlotSpec,
    fingerprints: list[Fingerprint],
    drop_indexes: Callable[[], None],
    redact_history: Callable[[Address, list[Fingerprint]], None],
) -> None:
    """Each fingerprint is applied once to each place, and recorded last, so that a kill skips nothing."""
    recorded = redacted_fingerprints(store)
    for place in (*(Address.of(CONVERSATIONS, mission) for mission in memory.missions), memory.address):
        done = set(recorded.get(place, ()))
        if new := [one for one in fingerprints if one not in done]:
            with locked_archive(store) as archive:
                redact_history(place, new)
                if place == memory.address:
                    _redact_old_notes(store, place, new)
                elif _redact_pages(store, archive, place.names[0], new):
                    drop_indexes()
                record_redaction(store, place, new)


def _redact_pages(store: Store, archive: Archive, mission: str, fingerprints: list[Fingerprint]) -> bool:
    """Returns whether the mission has any."""
    pages = upkeep.pages_in(store, mission)
    texts = (page.read_bytes() for page in pages)
    for secret in secrets_in((form for text in texts for form in {text, unquoted(text)}), fingerprints):
        # Listed anew, since a redaction may rename a page.
        upkeep.redact_pages(store, archive, upkeep.pages_in(store, mission), secret.text, dry_run=False)
    return bool(pages)


def _redact_old_notes(store: Store, memory: Address, fingerprints: list[Fingerprint]) -> None:
    def unless_gone(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error  # Or the redaction would be recorded as done, with the text still in that folder.

    for folder, _, names in os.walk(Path(store.home, folder_of(memory)), onerror=unless_gone):
        for file in (Path(folder, name) for name in names):
            if stat.S_ISREG((st := file.lstat()).st_mode):
                old = new = file.read_bytes()
                for secret in secrets_in([old], fingerprints):
                    new = secret.removed_from(new)
                if new != old:
                    upkeep.replace_file(store, file, new, st)
