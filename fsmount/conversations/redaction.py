"""What `redact --text` needs of conversations, besides rewriting their pages."""

import msgspec

from backends.store import Store
from policy.errors import SlotfsError
from policy.fingerprints import Fingerprint

_FILE = "conversations/redacted.json"
EVERYWHERE = ""
Redacted = dict[str, list[Fingerprint]]
"""By the address of the slot that they were taken out of. The owner's own hold EVERYWHERE."""


def redacted_fingerprints(store: Store) -> Redacted:
    path = store.state / _FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=Redacted) if path.exists() else {}
    except ValueError:
        raise SlotfsError(
            f"{path} is damaged. Restore it, or delete it and redact those texts again."
        ) from None


def record_redaction(store: Store, within: str, fingerprints: list[Fingerprint]) -> None:
    """Later imports put the marker for those texts. The caller holds `locked_archive`."""
    known = redacted_fingerprints(store)
    known.setdefault(within, []).extend(fingerprints)
    store.save(_FILE, msgspec.json.encode(known), durable=True)
