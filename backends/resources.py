"""What the backends of one daemon share."""

from backends.anchor import Anchor
from backends.ciphers import Ciphers
from backends.remote.deadline import ConnectDeadline
from backends.store import Store
from backends.watcher import Watcher
from policy.history.redacting import Redactors


class Resources:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.root = Anchor("/")
        self.uncached_root = Anchor("/", cache_seconds=0)
        self.watcher = Watcher()
        self.ciphers = Ciphers()
        self.redactors: Redactors = []
        self.connect_deadline = ConnectDeadline()

    def close_cached(self) -> None:
        """Close cached descriptors, which would keep a removable disk busy."""
        self.root.forget()
        self.uncached_root.forget()
