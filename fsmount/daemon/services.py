"""The daemon's parts, as the handlers of the owner's requests get them."""

from typing import NamedTuple

import trio

from backends.journal import Journal
from backends.store import Store
from fsmount.conversations.live import Conversations
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.handover import KeeperLink
from fsmount.daemon.retention import Retention
from fsmount.fuse.session import FuseSession
from fsmount.history.database import History
from fsmount.learning.usage import UsageLog
from fsmount.protocol import Greeting
from fsmount.routing import Router
from fsmount.runs.live import Runs
from fsmount.runs.scratchpads import Scratchpads
from fsmount.sharing.team import Team
from fsmount.vfs.idempotency import IdempotencyLog
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.synthetic.rpc import SlotServices
from fsmount.vfs.synthetic.tree import Tree
from policy.addresses import resolve_slot
from policy.callers import NOBODY, Caller
from policy.names import behind_socket
from policy.redacting import Redactors


class Services(NamedTuple):
    about: Greeting
    store: Store
    config: ConfigWatch
    slots: SlotRegistry
    for_slots: SlotServices
    tree: Tree
    session: FuseSession
    runs: Runs
    scratchpads: Scratchpads
    history: History
    usage: UsageLog
    retention: Retention
    team: Team
    redactors: Redactors
    receipts: IdempotencyLog
    journal: Journal
    link: KeeperLink
    stopping: trio.Event
    last_crash: tuple[float, int] | None
    conversations: Conversations
    sender: int = 0
    """The id of the process that asks, if that is the owner's."""
    caller: Caller = Caller(0, NOBODY)

    @property
    def has_tree(self) -> bool:
        return not behind_socket(self.about.mountpoint)

    def memory(self, given: str) -> SlotRoot:
        return self.slots.root_of(resolve_slot(given, self.slots.config.memories, None, "memory"))


ROUTER = Router[Services]()
