"""How a slot's names and contents are written into our own state: as they are, or encrypted."""

import os

from policy.addresses import Address


class Cipher:
    """The null cipher, for local slots: it changes nothing."""

    encrypts = False

    def __init__(self, label: str) -> None:
        self.label = label
        """Marks the rows that this cipher can open. It starts with the slot's address."""

    def encrypt_path(self, path: str) -> bytes:
        """Always the same for one path, and name by name, so that a folder's contents sort together."""
        return os.fsencode(path)

    def decrypt_path(self, encrypted: bytes) -> str:
        return os.fsdecode(encrypted)

    def blind_digest(self, sha256: bytes) -> bytes:
        return sha256

    def encrypt(self, data: bytes) -> bytes:
        return data

    def decrypt(self, encrypted: bytes) -> bytes:
        return encrypted


class Ciphers(dict[str, Cipher]):
    """By address."""

    def __missing__(self, address: str) -> Cipher:
        return self.setdefault(address, Cipher(address))


def keyed_label(address: str, key_name: str) -> str:
    return f"{address}/{key_name}"


def address_in(label: str) -> Address:
    return Address.of(*label.split("/")[:2])
