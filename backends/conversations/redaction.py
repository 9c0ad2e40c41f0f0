"""What `redact --text` needs of conversations, besides rewriting their pages."""

import json
import os
from collections.abc import Iterable, Mapping

import msgspec

from backends.conversations.programs import Search
from backends.store import Store
from policy.conversations.fingerprints import Fingerprint, fingerprints_of
from policy.errors import SlotfsError

_FILE = "conversations/redacted.json"


def redacted_fingerprints(store: Store) -> list[Fingerprint]:
    path = store.state / _FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[Fingerprint]) if path.exists() else []
    except ValueError:
        raise SlotfsError(
            f"{path} is damaged. Restore it, or delete it and redact those texts again."
        ) from None


def record_redaction(store: Store, text: str) -> None:
    """Later imports put the marker for `text`. The caller holds `locked_archive`."""
    known = [*redacted_fingerprints(store), *fingerprints_of(text, os.urandom(16))]
    store.save(_FILE, msgspec.json.encode(known), durable=True)


def transcripts_holding(text: str, environment: Mapping[str, str]) -> list[str]:
    """The paths of the programs' own transcripts, subagents' too, that have `text` in any record."""
    text = text.replace("\r\n", "\n").strip()
    forms = {text, text.replace("\n", "\r\n")}
    for _ in range(2):  # A tool's arguments are JSON inside JSON.
        forms |= {
            json.dumps(form, ensure_ascii=is_ascii)[1:-1] for form in forms for is_ascii in (True, False)
        }
    needles, found = [form.encode() for form in forms], []
    with Search(environment, with_subagents=True) as search:
        for transcript in search.transcripts():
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
