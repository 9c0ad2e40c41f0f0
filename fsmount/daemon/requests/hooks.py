"""The hooks of an agent program that was started plainly. Each of its conversations is a run."""

import contextlib
import os

import trio

from fsmount import protocol
from fsmount.context.injection import answer_hook
from fsmount.conversations.live import environment_of, program_behind
from fsmount.daemon.requests.projects import mission_at
from fsmount.daemon.services import ROUTER, Services
from fsmount.host.worktrees import find_work_tree
from fsmount.programs.hooks import conversation_in
from fsmount.programs.known import program_named
from policy.callers import Run, agent
from policy.errors import SlotfsError
from policy.names import DEFAULT_MISSION, is_within

_IMPORT_SECONDS = 0.7


@ROUTER.handles
async def hook(daemon: Services, request: protocol.Hook) -> protocol.Json:
    caller, conversations, records = daemon.caller, daemon.conversations, daemon.scratchpads.records
    program, moment, conversation = request.program, request.moment, conversation_in(request.given)
    mark = program_named(program).hooks.compaction_mark
    if mark and moment == "prompt" and request.compactions is None:
        return {"count": mark}  # The hook counts, since we open no file that a caller names.
    if caller.run and not daemon.runs.is_conversation(caller.run):
        return await answer_hook(daemon.slots, records, caller, request, daemon.about.mountpoint)
    if not (caller.is_owner or caller.run) or not conversation:
        raise SlotfsError("A hook has to name its conversation, and run as you, outside any container.")
    run_id, run = conversations.run_of(program, conversation)
    notices, pid = list[str](), caller.thread if moment == "tool" else program_behind(caller.thread, program)
    if moment in ("start", "prompt"):
        await daemon.config.refresh()
        if run is None or moment == "start" or (pid and not daemon.runs.is_live(run)):
            folder = os.path.realpath(str(request.given.get("cwd") or f"/proc/{caller.thread}/cwd"))
            run = run or Run(await _mission_for(daemon, folder, notices), run_id)
            conversations.start(run, program, folder)
        notices += [f"The last good config is serving. {daemon.config.error}"] if daemon.config.error else []
        with contextlib.suppress(OSError):
            daemon.store.save(f"hooks/{program}", "")
    if run is None:
        return {}
    if pid and moment in ("start", "prompt", "tool"):
        daemon.runs.hold(pid, run, "agent", conversation=conversation)
    if moment in ("turn", "end") and os.path.lexists(str(request.given.get("transcript_path") or "/")):
        conversations.import_soon(run, caller.thread)
    if moment == "end":
        daemon.runs.end(run)
        conversations.clean_up(run)
    if moment == "prompt" and conversations.imports.marked != {run}:
        with trio.move_on_after(_IMPORT_SECONDS):  # What was just said to another program may bear on it.
            await conversations.imports.flush()
    reader = agent(caller.thread, run, sandboxed=False)
    return await answer_hook(daemon.slots, records, reader, request, daemon.about.mountpoint, notices)


async def _mission_for(daemon: Services, folder: str, notices: list[str]) -> str:
    """A git work tree that has none gets one now."""
    is_free = await mission_at(daemon, folder) == DEFAULT_MISSION and not is_within(
        folder, daemon.about.mountpoint
    )
    if is_free and await trio.to_thread.run_sync(lambda: find_work_tree(folder) is not None):
        environment = environment_of(daemon.caller.thread)
        notices += filter(None, [await daemon.conversations.run_job("init", [folder], environment)])
    return await mission_at(daemon, folder)
