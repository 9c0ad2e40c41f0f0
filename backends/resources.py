"""What the backends of one daemon share."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from backends.anchor import Anchor
from backends.ciphers import Ciphers
from backends.postgres.deadline import ConnectDeadline
from backends.store import Store
from backends.watcher import Watcher
from policy.addresses import Address
from policy.callers import Run
from policy.redacting import Redactors

if TYPE_CHECKING:
    from backends.postgres.replica import Replica

RunOutline = tuple[float | None, str | None, float | None, int | None]
"""What a team is told of a run: its start, its program, its end and its exit status."""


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
        self.variables: dict[str, list[Mapping[str, str] | None]] = {}
        """By address: the variables to connect with, newest first. None stands for those of the daemon."""
        self.connect_deadline = ConnectDeadline()
        self.describe_run: Callable[[Run], RunOutline] = lambda run: (None, None, None, None)

    def close_cached(self) -> None:
        """Close cached descriptors, which would keep a removable disk busy."""
        self.root.forget()
        self.uncached_root.forget()
