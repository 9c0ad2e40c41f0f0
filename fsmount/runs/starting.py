"""Starting and ending the run of a command."""

import functools
import math
import os

import trio

from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles, require_owner
from fsmount.host import clock
from fsmount.runs.live import Runs
from fsmount.runs.requests import EndRun, FindResumable, JoinRun, PlanRun, RunPlan, StartRun
from fsmount.runs.summaries import summaries
from fsmount.runs.sweep import Sweeper
from fsmount.sandbox.started_run import StartedRun
from fsmount.vfs.slots.slot import Slot
from policy.addresses import Address
from policy.callers import Run
from policy.errors import SlotfsError, UsageError
from policy.names import LINKS_FOLDER, is_within
from policy.runs.expiry import shown_expiry
from policy.runs.ids import new_id
from policy.runs.sandbox import HiddenPaths, Secrets


async def mission_to_run(call: Call, mission: str | None, name: str | None) -> str:
    """The one that is named, else that of the run to be resumed, else the project's."""
    run = None if name is None else call.core[Runs].named(mission, name)
    return run.mission if run else await call.mission(mission, keeps=True)


@handles
async def _plan(call: Call, request: PlanRun) -> RunPlan:
    (core := call.core).require_tree()
    mission, watch = await mission_to_run(call, request.mission, request.name), core.config
    notices, config = await call.missing_memories(mission, required=request.requires_memory), watch.current
    notices = call.notices + notices
    if watch.error:
        notices.append(f"The run has the last good config's settings, not your edit's. {watch.error}")
    given = (source for replica in core.resources.replicas.values() for source in replica.sources)
    each = (source.secrets() for source in (*(spec.source for spec in config.memories.values()), *given))
    secrets = functools.reduce(Secrets.joined, each, Secrets())
    packets = [folder for spec in config.packets.values() for folder in spec.source.folders]
    hidden = HiddenPaths(
        core.store.home, watch.files.root, watch.present, watch.files.texts, secrets, packets
    )
    return RunPlan(mission, config.mission(mission).sandbox, hidden, notices)


async def start_run(call: Call, request: StartRun) -> StartedRun:
    """Or resume it. A new one's id follows from the request's, so that a repeat starts no second run."""
    core, runs, config = call.core, call.core[Runs], await call.core.config.refresh()
    name = new_id(call.origin.id) if request.name is None else request.name
    run, record = runs.start(request.mission, name)
    readable = core.slots.of_mission(run.mission)
    for address in readable:
        if missing := await core.slots.root_of(address).slot.missing():
            raise SlotfsError(missing)
    runs.records.update(
        run,
        program=request.program,
        folder=call.origin.folder,
        ended=None,
        exit_status=None,
        is_conversation=request.is_conversation,
        is_read_only=request.is_read_only,
        last_live=clock.now().earliest,  # No process of ours holds a run of `binds`.
    )
    slots = [*readable, *([run.scratch_address] if config.has_scratchpads(run.mission) else [])]
    started = started_run(core, run, slots)
    started.expires = shown_expiry(record)
    started.unwritable = [
        one for one in readable if request.is_read_only or not _is_writable(core.slots.root_of(one).slot)
    ]
    return started


def started_run(core: Core, run: Run, slots: list[Address]) -> StartedRun:
    by_name = {address.slot_name: address for address in slots}
    return StartedRun(*run, core.mountpoint or "", by_name, links=f"{core.store.home}/{LINKS_FOLDER}/{run}")


def _is_writable(slot: Slot) -> bool:
    replica = slot.backend.replica
    is_closed = replica is not None and (replica.error is not None or not replica.seen.may_write)
    return slot.traits.writable and not (slot.spec.rules.read_only or is_closed)


@handles
async def _start(call: Call, request: StartRun) -> StartedRun:
    run = await start_run(call, request)
    root = os.path.realpath((files := call.core.config.files).root)
    exposed = files.is_folder and any(is_within(path, root) for path in request.writable)
    call.core[Runs].hold(call.caller.thread, Run(run.mission, run.id), "agent", reaches_config=exposed)
    return run


@handles
async def _join(call: Call, request: JoinRun) -> None:
    if call.is_owner and call.caller.run:  # It has become one already.
        if request.follows_hooks and call.core.identifier.conversations_above(call.caller.thread):
            call.core[Runs].release(call.caller.thread)
        return
    if call.caller.run or call.origin.slots:
        if request.name is not None:
            raise UsageError("This process is in a run already. Drop --id.")
        await call.mission(request.mission)
        return
    require_owner(call)
    mission = await mission_to_run(call, request.mission, request.name)
    await _start(call, StartRun(mission, request.name, "slotfs mcp"))


@handles
async def _end(call: Call, request: EndRun) -> tuple[list[str], list[str], bool]:
    runs, slots, run = call.core[Runs], call.core.slots, call.caller.run
    if run is None:
        return [], [], False
    done = [line for words_for in runs.closing_words for line in await words_for(run)]
    runs.release(call.caller.thread, request.exit_status)
    addresses = slots.of_mission(run.mission) if run.mission in slots.config.missions else []
    is_gone = request.removes_scratchpad and await call.core[Sweeper].delete(run)
    return done, list(map(str, await slots.warnings(addresses))), is_gone


@handles
async def _find_resumable(call: Call, request: FindResumable) -> tuple[str | None, str]:
    """The earliest run that had the conversation, and has not expired.

    Without an id the program chooses, once the run has started. The latest in this folder is then the guess.
    """
    mission, runs = await mission_to_run(call, request.mission, None), call.core[Runs]
    own = await trio.to_thread.run_sync(runs.records.of_mission, mission)
    records = {run: one for run, one in own.items() if one.program == request.program and one.conversations}
    if request.conversation:
        for run, record in records.items():
            if request.conversation in record.conversations and not runs.has_expired(run):
                return run.id, f"Resuming run {run.id}, which had this conversation."
    elif here := [run for run, record in records.items() if record.folder == call.origin.folder]:
        ((_, last),) = await summaries(call.core, [max(here, key=lambda run: records[run].ended or math.inf)])
        if last.state == "idle":
            return (
                last.id,
                f"Resuming run {last.id}, the latest here. For an earlier conversation, give its id.",
            )
    return (
        None,
        "The conversation gets a new scratchpad: its run is expired, busy or unknown. --id names one.",
    )
