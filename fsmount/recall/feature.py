"""What recall adds to the daemon."""

from fsmount.conversations.requests import IndexConversations
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.recall.indexer import Indexes, indexer_of
from fsmount.recall.operations import RecallFolder
from fsmount.recall.retractions import Retractions
from fsmount.runs.sweep import Sweeper
from fsmount.vfs.registry import Control


def register(core: Core) -> None:
    indexes = Indexes(core.resources)
    core.observers.of_features.append(
        lambda root: [indexes.add(root.slot)] if root.slot.traits.recall else []
    )
    core[Sweeper].also.insert(0, core.provide(Retractions(core)).before_pruning)
    core.slots.controls["recall"] = Control(lambda root: RecallFolder(root.slot, core), is_listed=False)


@handles
async def _index_conversations(call: Call, request: IndexConversations) -> None:
    for address in (slots := call.core.slots).present(slots.config.searchable):
        if address.traits.imported:
            await indexer_of(slots.root_of(address).slot).settle()
