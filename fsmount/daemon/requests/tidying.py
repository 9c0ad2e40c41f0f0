"""Requests for a clean-up of a memory."""

import stat

from fsmount import protocol
from fsmount.daemon.services import ROUTER, Services
from fsmount.learning.proposals import Proposal, Submission
from fsmount.learning.tidying import refuse_unfit
from fsmount.notes.outdated import Gone
from fsmount.projects.repositories import Repositories
from fsmount.protocol.owner import ListGone
from policy.addresses import SlotPath
from policy.callers import Run
from policy.errors import SlotfsError
from policy.runs.ids import new_id
from policy.versions import is_versioned

_GIT_SECONDS = 60


@ROUTER.handles
async def get_usage(daemon: Services, request: protocol.GetUsage) -> protocol.Usage:
    slot = daemon.memory(request.slot).slot
    paths = [path async for path, st in slot.backend.scan("", is_versioned) if stat.S_ISREG(st.st_mode)]
    uses = {path: daemon.usage.last_use(SlotPath(request.slot, path)) for path in paths}
    return protocol.Usage(daemon.usage.since, {path: time for path, time in uses.items() if time})


@ROUTER.handles
async def list_gone(daemon: Services, request: ListGone) -> dict[str, Gone]:
    spec = daemon.memory(request.slot).slot.spec
    return dict(await Repositories(daemon.store).gone_for(daemon.slots.config, spec, _GIT_SECONDS))


@ROUTER.handles
async def start(daemon: Services, request: protocol.StartTidy) -> protocol.RunInfo:
    plan, name = (await daemon.config.refresh()).mission(request.mission), f"tidy-{new_id()[:8]}"
    daemon.runs.hold(daemon.sender, Run(plan.name, name), "retro")
    return protocol.RunInfo(plan.name, name, daemon.slots.of_mission(plan.name))


@ROUTER.handles
async def propose(daemon: Services, request: protocol.ProposeEdits) -> Submission:
    author = daemon.runs.acting_as(daemon.sender)
    if author is None or not request.edits:
        raise SlotfsError("There is no clean-up to propose. Run `slotfs tidy` again.")
    refuse_unfit(daemon.memory(request.slot).slot.spec, request.edits)
    return (
        await daemon.for_slots.inbox.add(
            request.slot, author._replace(role="agent"), Proposal(), request.edits
        )
    )[0]
