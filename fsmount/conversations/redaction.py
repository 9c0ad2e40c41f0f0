"""What `redact --text` needs of conversations, besides rewriting their pages."""

import json
from collections.abc import Iterable, Mapping

import msgspec

from backends.store import Store
from fsmount.programs.known import find_transcripts
from fsmount.programs.transcripts import Search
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


def transcripts_holding(text: str, environment: Mapping[str, str], store: str | None = None) -> list[str]:
    """The paths of the programs' own transcripts, subagents' too, that have `text` in any record."""
    text = text.replace("\r\n", "\n").strip()
    forms = {text, text.replace("\n", "\r\n")}
    for _ in range(2):  # A tool's arguments are JSON inside JSON.
        forms |= {
            json.dumps(form, ensure_ascii=is_ascii)[1:-1] for form in forms for is_ascii in (True, False)
        }
    needles, found = [form.encode() for form in forms], []
    with Search(environment, with_subagents=True, store=store) as search:
        for transcript in find_transcripts(search):
            with search.noting(transcript.path):
                found += [transcript.path] if _holds(transcript.chunks(), needles) else []
    return sorted(found)


def _holds(chunks: Iterable[bytes], needles: list[bytes]) -> bool:
    window, overlap = b"", max(map(len, needles))
    for chunk in chunks:
        window = window[-overlap:] + chunk
        if any(needle in window for needle in needles):
            return True
    return False
