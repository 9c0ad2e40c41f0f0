"""Finding a redacted text again, without having it.

A fingerprint is a salted digest, and one bit for each of the text's first bytes. The bits find the few places
at which the digest is worth computing.
"""

import hashlib
import re
from collections.abc import Iterable
from functools import cache

from msgspec import Struct

from policy.notes.secrets import masked_text
from policy.redacting import MARKER, SHORTEST_TEXT, Secret
from policy.text import decode

_BITS = 24


class Fingerprint(Struct, frozen=True):
    salt: bytes
    length: int
    bits: bytes
    digest: bytes

    def find(self, data: bytes) -> bytes | None:
        """The text, if `data` has it."""
        bits = data.translate(_bit_table(self.salt))
        at = bits.find(self.bits)
        while at >= 0:
            if _digest(self.salt, part := data[at : at + self.length]) == self.digest:
                return part
            at = bits.find(self.bits, at + 1)
        return None


def fingerprints_of(secret: Secret, salt: bytes) -> list[Fingerprint]:
    """One for each of its forms, and for what an import makes of each by masking. The longest comes first."""
    masked = (masked_text(decode(form)) for form in secret.forms)
    forms = secret.forms | {
        form.encode() for form in masked if not re.fullmatch(r"\[[^]]*, masked\]\s*", form)
    }
    return [
        Fingerprint(salt, len(form), form[:_BITS].translate(_bit_table(salt)), _digest(salt, form))
        for form in sorted(forms, key=len, reverse=True)
        if len(form) >= SHORTEST_TEXT
    ]


def secrets_in(texts: Iterable[bytes], fingerprints: list[Fingerprint]) -> list[Secret]:
    found = {part for text in texts for one in fingerprints if (part := one.find(text))}
    return list(map(Secret, sorted(found, key=len, reverse=True)))


def cleaned(text: str, fingerprints: list[Fingerprint]) -> str:
    """`text` with its credentials masked, and with each redacted text replaced by the marker."""
    text = masked_text(text)
    if not fingerprints:
        return text
    data = text.replace("\r\n", "\n").encode(errors="replace")
    for fingerprint in fingerprints:
        if part := fingerprint.find(data):
            data = data.replace(part, MARKER)
    return decode(data)


@cache
def _bit_table(salt: bytes) -> bytes:
    return bytes(byte & 1 for byte in hashlib.shake_128(salt).digest(256))


def _digest(salt: bytes, data: bytes) -> bytes:
    return hashlib.sha256(salt + data).digest()
