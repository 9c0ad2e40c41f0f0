"""A team's key, and what is derived from it for one slot."""

import base64
import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Sequence

from backends.anchor import append_all
from backends.ciphers import Cipher, keyed_label
from policy import remote
from policy.edits import ended
from policy.errors import SlotfsError
from policy.text import decode

_KEY_BYTES, _NONCE_BYTES = 32, 24
_KEY_LINE = re.compile(r"slotfs-key-1:([A-Za-z0-9_-]{43}=)(?: (.+))?")


def new_key() -> str:
    return "slotfs-key-1:" + base64.urlsafe_b64encode(os.urandom(_KEY_BYTES)).decode()


def write_key(path: str) -> None:
    """Write a new key file. It never replaces one, since what that key encrypted would be lost."""
    if os.path.lexists(path):
        raise SlotfsError(f"{path} exists, and may be all that opens some memory. Choose another name.")
    add_keys(path, new_key())


def add_keys(path: str, lines: str) -> None:
    """Append to a key file, which is made if need be, the lines that it lacks. Waits for the disk."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.seek(0)
        old = file.read()
        new = [line for line in lines.strip().encode().splitlines() if line not in old.splitlines()]
        append_all(file.fileno(), ended(old)[len(old) :] + b"".join(line + b"\n" for line in new))


def read_key_file(path: str) -> str:
    """Raises RemoteError."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return decode(file.read(1 << 16) or b"")
    except OSError as error:
        raise remote.no_key(f"{path}: {error.strerror}") from None


def keys_in(text: str, address: str, where: str) -> list["Keys"]:
    """The slot's keys, newest first. A line that names an address is for that slot alone."""
    lines = [_KEY_LINE.fullmatch(line.strip()) for line in reversed(text.strip().splitlines())]
    keys = [base64.urlsafe_b64decode(line[1]) for line in lines if line and line[2] in (None, address)]
    if not keys:
        raise remote.no_key(f"{where} is not what `slotfs keygen` writes")
    return [Keys(key, address) for key in keys]


def exposure_of(path: str) -> str | None:
    """A warning, if other users can read the key file."""
    with contextlib.suppress(OSError):  # `read_key_file` reports that.
        if os.stat(path).st_mode & (stat.S_IRGRP | stat.S_IROTH):
            return f"Other users can read the key {path}. Run: chmod 600 {path}"
    return None


def slot_id(address: str) -> bytes:
    """It does not depend on the key, so a wrong key finds the slot and is reported."""
    return hashlib.sha256(f"slotfs slot {address}".encode()).digest()


class Keys:
    def __init__(self, secret: bytes, address: str) -> None:
        from nacl.secret import Aead  # Not before there is a key, since it needs the extra `remote`.

        def derived(purpose: bytes) -> bytes:
            return hashlib.blake2b(address.encode(), key=secret, person=purpose, digest_size=32).digest()

        self._box = Aead(derived(b"slotfs seal"))
        self._hashing = derived(b"slotfs hash")
        self.slot = slot_id(address)
        self.name = self.digest(b"key name", b"")

    def digest(self, purpose: bytes, data: bytes) -> bytes:
        return hashlib.blake2b(data, key=self._hashing, person=purpose, digest_size=_NONCE_BYTES).digest()

    def seal(self, data: bytes, about: bytes, *, repeatable: bool = False) -> bytes:
        """Encrypt. Unsealing needs the same `about`. `repeatable` makes the result deterministic."""
        nonce = self.digest(b"nonce", about + b"\0" + data) if repeatable else None
        return bytes(self._box.encrypt(data, about, nonce))

    def unseal(self, sealed: bytes, about: bytes) -> bytes:
        """Raises RemoteError."""
        from nacl.exceptions import CryptoError

        try:
            return self._box.decrypt(sealed, about)
        except (CryptoError, ValueError):
            raise remote.damaged() from None


class KeyedCipher(Cipher):
    """Encrypts this machine's history of a remote memory, and the proposals to it."""

    encrypts = True

    def __init__(self, address: str, keys: Keys | None, others: Sequence[Keys] = ()) -> None:
        """Without keys it finds nothing, and refuses to store anything. `others` only decrypt."""
        super().__init__(keyed_label(address, keys.name[:8].hex() if keys else ""))
        self._available, self._others = keys, others

    @property
    def _keys(self) -> Keys:
        if self._available is None:
            raise remote.no_key("")
        return self._available

    def encrypt_path(self, path: str) -> bytes:
        encrypted = b""
        for name in os.fsencode(path).split(b"/") if path and self._available else ():
            sealed = self._keys.seal(name, b"name in " + encrypted, repeatable=True)
            encrypted += (b"/" if encrypted else b"") + base64.urlsafe_b64encode(sealed)
        return encrypted

    def decrypt_path(self, encrypted: bytes) -> str:
        parts = encrypted.split(b"/")
        names = (
            self._keys.unseal(base64.urlsafe_b64decode(part), b"name in " + b"/".join(parts[:depth]))
            for depth, part in enumerate(parts)
        )
        return os.fsdecode(b"/".join(names))

    def blind_digest(self, sha256: bytes) -> bytes:
        return self._keys.digest(b"history", sha256)

    def encrypt(self, data: bytes) -> bytes:
        return self._keys.seal(data, b"state")

    def decrypt(self, encrypted: bytes) -> bytes:
        for keys in (self._keys, *self._others):
            with contextlib.suppress(remote.RemoteError):
                return keys.unseal(encrypted, b"state")
        raise remote.damaged()
