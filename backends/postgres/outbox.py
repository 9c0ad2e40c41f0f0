"""Bullets that wait on this machine for a connection: one encrypted file each."""

import hashlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

import trio

from backends.ciphers import Ciphers
from backends.store import Store
from policy.addresses import Address
from policy.callers import Author


class Waiting(NamedTuple):
    receipt: str
    """The id of the record that shows that it has landed."""
    author: Author
    bullet: bytes
    is_withdrawn: bool = False
    """It has been forgotten here. If it has landed all the same, it has to be taken out."""


class Outbox:
    def __init__(self, store: Store, ciphers: Ciphers, address: Address) -> None:
        self._store, self._ciphers, self._address = store, ciphers, address
        self._folder = f"outbox/{hashlib.sha256(address.encode()).hexdigest()[:32]}"
        self.lock = trio.Lock()
        """Held while a file is being sent or changed."""

    def add(self, waiting: Waiting, replacing: Path | None = None) -> None:
        """Waits for the disk."""
        text = json.dumps([*waiting[:2], os.fsdecode(waiting.bullet), waiting.is_withdrawn]).encode()
        name = replacing.name if replacing else f"{time.time_ns()}-{waiting.receipt}.sealed"
        self._store.save(f"{self._folder}/{name}", self._ciphers[self._address].encrypt(text), durable=True)

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted((self._store.state / self._folder).glob("*.sealed"))

    def read(self, file: Path) -> Waiting:
        receipt, author, bullet, *rest = json.loads(self._ciphers[self._address].decrypt(file.read_bytes()))
        return Waiting(receipt, Author(*author), os.fsencode(bullet), *rest)
