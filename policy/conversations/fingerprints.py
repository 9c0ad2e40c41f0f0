"""Finding a redacted text again, without having it.

A fingerprint is a salted digest, and one bit for each of the text's first bytes. The bits find the few places
at which the digest is worth computing.
"""

import hashlib
import re
from functools import cache

from msgspec import Struct

from policy.history.redacting import MARKER
from policy.notes.secrets import masked_text
from policy.text import unwrapped

_BITS = 24


class Fingerprint(Struct):
    salt: bytes
    length: int
    bits: bytes
    digest: bytes

    def removed_from(self, data: bytes) -> bytes:
        bits, kept, end = data.translate(_bit_table(self.salt)), [], 0
        at = bits.find(self.bits)
        while at >= 0:
            if _digest(self.salt, data[at : at + self.length]) == self.digest:
                kept.append(data[end:at])
                end = at + self.length
            at = bits.find(self.bits, max(at + 1, end))
        return MARKER.join([*kept, data[end:]])


def fingerprints_of(text: str, salt: bytes) -> list[Fingerprint]:
    """A fingerprint of each form that an import may meet: as it is, on one line, and masked."""
    text = text.replace("\r\n", "\n").strip()
    forms = {form for one in (text, unwrapped(text)) for form in (one, masked_text(one))}
    encoded = (form.encode() for form in forms if not re.fullmatch(r"\[[^]]*, masked\]\s*", form))
    return [
        Fingerprint(salt, len(form), form[:_BITS].translate(_bit_table(salt)), _digest(salt, form))
        for form in encoded
    ]


def cleaned(text: str, fingerprints: list[Fingerprint]) -> str:
    """`text` with its credentials masked, and with each redacted text replaced by the marker."""
    text = masked_text(text)
    if not fingerprints:
        return text
    data = text.replace("\r\n", "\n").encode(errors="replace")
    for fingerprint in fingerprints:
        data = fingerprint.removed_from(data)
    return data.decode()


@cache
def _bit_table(salt: bytes) -> bytes:
    return bytes(byte & 1 for byte in hashlib.shake_128(salt).digest(256))


def _digest(salt: bytes, data: bytes) -> bytes:
    return hashlib.sha256(salt + data).digest()
