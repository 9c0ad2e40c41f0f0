"""Recognising a redacted text without holding it: by its length and a salted hash."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from policy.history.redacting import Secret

Fingerprint = Sequence[Any]
"""A length, a salt and a digest."""


def fingerprints_of(secret: Secret, salt: str) -> list[Fingerprint]:
    return [(len(form), salt, _digest(form, salt.encode()).hex()) for form in secret.forms]


def secrets_in(texts: Iterable[bytes], fingerprints: Iterable[Fingerprint]) -> list[Secret]:
    """It hashes at every offset, which takes about a second for each MB and fingerprint."""
    whole, found = b"\0".join(texts), list[bytes]()
    for length, salt, digest in fingerprints:
        key, wanted = salt.encode(), bytes.fromhex(digest)
        parts = (whole[at : at + length] for at in range(len(whole) - length + 1))
        found += {part for part in parts if _digest(part, key) == wanted}
    return list(map(Secret, found))


def _digest(text: bytes, salt: bytes) -> bytes:
    return hashlib.blake2s(text, salt=salt, digest_size=16).digest()
