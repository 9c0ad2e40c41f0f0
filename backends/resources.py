"""What the backends of one daemon share."""

from typing import TYPE_CHECKING

from backends.anchor import Anchor
from backends.ciphers import Ciphers
from backends.remote.deadline import ConnectDeadline
from backends.store import Store
from backends.watcher import Watcher
from policy.addresses import Address
from policy.history.redacting import Redactors

if TYPE_CHECKING:
    from backends.remote.replica import Replica


class Resources:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.root = Anchor("/")
        self.uncached_root = Anchor("/", cache_seconds=0)
        self.watcher = Watcher()
        self.ciphers = Ciphers()
        self.redactors: Redactors = []
        self.replicas: dict[Address, Replica] = {}
        """Of the remote memories that this machine follows."""
        self.connect_deadline = ConnectDeadline()

    def close_cached(self) -> None:
        """Close cached descriptors, which would keep a removable disk busy."""
        self.root.forget()
        self.uncached_root.forget()
