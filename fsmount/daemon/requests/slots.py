"""The owner's `recall`, `remember` and `import`. The daemon finds the mission and the slot."""

import msgspec

from fsmount import protocol
from fsmount.daemon.requests.projects import mission_at
from fsmount.daemon.services import ROUTER, Services
from fsmount.recall.hits import Recalled
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.synthetic import rpc
from policy.addresses import resolve_slot
from policy.callers import OWNER, Author, Caller
from policy.names import CONVERSATIONS_SLOT, MISSION_SLOT, SCRATCH_SLOT


@ROUTER.handles
async def recall(daemon: Services, request: protocol.RecallCommand) -> protocol.Printout:
    config, name, mission = await daemon.config.refresh(), request.slot, None
    if not request.everything and name in (None, MISSION_SLOT, CONVERSATIONS_SLOT):
        mission = request.mission or await mission_at(daemon, request.folder)
    if (
        not (memories := list(config.mission(mission).readable if mission else config.searchable))
        and not name
    ):
        return protocol.Printout.of_recall(Recalled([]), as_json=request.as_json)
    root = daemon.slots.root_of(resolve_slot(name, memories, mission, "memory") if name else memories[0])
    asking = rpc.Asking(daemon.for_slots, root, Caller(daemon.sender, OWNER), Receipt())
    return await rpc.recall_command(asking, msgspec.structs.replace(request, mission=mission))


@ROUTER.handles
async def remember(daemon: Services, request: protocol.RememberCommand) -> protocol.Printout:
    config, name = await daemon.config.refresh(), request.slot or MISSION_SLOT
    if name in (MISSION_SLOT, SCRATCH_SLOT):
        mission = request.mission or await mission_at(daemon, request.folder)
        name = resolve_slot(name, config.mission(mission).memories, mission)
    # A correction gets an id, by which it can be undone.
    author = OWNER if request.replaces is None else Author("owner", None, f"forget-{request.id[:6]}")
    asking = rpc.Asking(
        daemon.for_slots, daemon.memory(name), Caller(daemon.sender, author), daemon.receipts.of(request.id)
    )
    return await rpc.remember_command(asking, request)


@ROUTER.handles
async def list_lifetimes(daemon: Services, request: protocol.ListLifetimes) -> dict[str, float]:
    specs = (await daemon.config.refresh()).conversations.values()
    return {s.address.names[0]: s.rules.conversations_keep for s in specs if s.rules.conversations}


@ROUTER.handles
async def index_conversations(daemon: Services, request: protocol.IndexConversations) -> None:
    for address in daemon.slots.present(daemon.slots.config.searchable):
        if address.traits.imported:
            await daemon.slots.indexes.of(daemon.slots.root_of(address).slot).settle()
