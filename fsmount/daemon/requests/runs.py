"""Requests that start and end runs."""

import functools
import os

from fsmount import protocol
from fsmount.daemon.services import ROUTER, Services
from fsmount.runs.live import links_folder
from fsmount.vfs.slots.slot import Slot
from policy.errors import SlotfsError
from policy.names import is_within
from policy.notes.warnings import NoteWarning
from policy.runs.expiry import shown_expiry
from policy.runs.sandbox import Secrets


@ROUTER.handles
async def list_slots(daemon: Services, request: protocol.ListSlots) -> protocol.MissionSlots:
    plan = (await daemon.config.refresh()).mission(request.mission)
    slots = daemon.slots.of_mission(plan.name)
    memories = [address for address in slots if address.traits.writable]
    return protocol.MissionSlots(memories, plan.has_scratchpad, [one for one in slots if one not in memories])


@ROUTER.handles
async def describe_sandbox(daemon: Services, request: protocol.DescribeSandbox) -> protocol.SandboxInfo:
    config, files = await daemon.config.refresh(), daemon.config.files
    each = (spec.source.secrets() for spec in config.memories.values())
    secrets = functools.reduce(Secrets.joined, each, Secrets())
    packets = [folder for spec in config.packets.values() for folder in spec.source.folders]
    hidden = protocol.HiddenPaths(
        daemon.store.home, files.root, daemon.config.present, files.texts, secrets, packets
    )
    return protocol.SandboxInfo(config.mission(request.mission).sandbox, hidden, daemon.config.error)


@ROUTER.handles
async def start_run(daemon: Services, request: protocol.StartRun) -> protocol.RunInfo:
    config, files = await daemon.config.refresh(), daemon.config.files
    run, record = daemon.runs.start(request.mission, request.name)
    plan, readable = config.mission(run.mission), daemon.slots.of_mission(run.mission)
    for address in readable:
        if missing := await daemon.slots.root_of(address).slot.missing():
            raise SlotfsError(missing)
    daemon.scratchpads.records.update(
        run,
        program=request.program,
        folder=request.folder,
        ended=None,
        exit_status=None,
        is_conversation=request.is_conversation,
    )
    if request.program is not None:
        root = os.path.realpath(files.root)
        exposed = files.is_folder and any(is_within(path, root) for path in request.writable)
        daemon.runs.hold(daemon.sender, run, "agent", reaches_config=exposed)
    slots = [*readable, *([run.scratch_address] if plan.has_scratchpad else [])]
    unwritable = [address for address in readable if not _is_writable(daemon.slots.root_of(address).slot)]
    return protocol.RunInfo(
        run.mission, run.id, slots, shown_expiry(record), links_folder(daemon.store, str(run)), unwritable
    )


def _is_writable(slot: Slot) -> bool:
    replica = slot.backend.replica
    is_closed = replica is not None and (replica.error is not None or not replica.seen.may_write)
    return slot.traits.writable and not (slot.spec.rules.read_only or is_closed)


@ROUTER.handles
async def start_retro(daemon: Services, request: protocol.StartRetro) -> protocol.RunInfo:
    config, run = await daemon.config.refresh(), (await daemon.runs.author_of(request.run)).as_run
    if run is None:
        raise SlotfsError(f"`{request.run}` is an undo or a restore. Name an agent's run.")
    if daemon.runs.is_live(run):
        raise SlotfsError(f"Run {run.id} is still going, or is in another retro. Let that end first.")
    slots = daemon.slots.of_mission(run.mission)
    if config.has_scratchpads(run.mission) and daemon.scratchpads.exists(run):
        slots.append(run.scratch_address)
    daemon.runs.hold(daemon.sender, run, "retro")
    return protocol.RunInfo(run.mission, run.id, slots)


@ROUTER.handles
async def end_run(daemon: Services, request: protocol.EndRun) -> list[NoteWarning]:
    daemon.runs.release(daemon.sender, request.exit_status)
    return await daemon.slots.warnings(request.slots)
