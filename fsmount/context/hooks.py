"""The hooks of an agent program. Each conversation of one that was started plainly is a run."""

import contextlib
import os

import trio

from fsmount.cli.requests import Json
from fsmount.context.injection import answer_hook
from fsmount.context.requests import Hook
from fsmount.conversations.live import Conversations, program_behind
from fsmount.daemon.call import Call
from fsmount.daemon.router import handles
from fsmount.programs.hooks import conversation_in
from fsmount.programs.known import program_named
from fsmount.runs.live import Runs
from policy.callers import Run, agent
from policy.errors import SlotfsError

_IMPORT_SECONDS = 0.7


@handles
async def _hook(call: Call, request: Hook) -> Json:
    core, caller, conversations, runs = call.core, call.caller, call.core[Conversations], call.core[Runs]
    program, moment, conversation = request.program, request.moment, conversation_in(request.given)
    if (
        (mark := program_named(program).hooks.compaction_mark)
        and moment == "prompt"
        and request.compactions is None
    ):
        return {"count": mark}  # The hook counts, since we open no file that a caller names.
    if call.origin.slots or (caller.run and not runs.is_conversation(caller.run)):
        return await answer_hook(core, caller, request, None if call.origin.slots else core.mountpoint)
    if not (caller.is_owner or caller.run) or not conversation:
        raise SlotfsError("A hook has to name its conversation, and run as you, outside any container.")
    run_id, run = conversations.run_of(program, conversation)
    notices, pid = call.notices, caller.thread if moment == "tool" else program_behind(caller.thread, program)
    if moment in ("start", "prompt"):
        await core.config.refresh()
        if run is None or moment == "start" or (pid and not runs.is_live(run)):
            folder = await trio.to_thread.run_sync(
                os.path.realpath, str(request.given.get("cwd") or call.folder)
            )
            run = run or Run(await core.mission_at(call, folder, True), run_id)
            conversations.start(run, program, folder)
        notices += [f"The last good config is serving. {core.config.error}"] if core.config.error else []
        with contextlib.suppress(OSError):  # Only `check` looks at it.
            core.store.save(f"hooks/{program}", "")
    if run is None:
        return {}
    if pid and moment in ("start", "prompt", "tool"):
        runs.hold(pid, run, "agent", conversation=conversation)
    if moment in ("turn", "end") and os.path.lexists(str(request.given.get("transcript_path") or "/")):
        conversations.import_soon(run, caller.thread)
    if moment == "end":
        runs.end(pid or 0, run)
        conversations.clean_up(run)
    if moment == "prompt" and (conversations.imports.marked | conversations.imports.under_way) - {run}:
        with trio.move_on_after(_IMPORT_SECONDS):  # What was just said to another program may bear on it.
            await conversations.imports.flush()
    return await answer_hook(
        core, agent(caller.thread, run, sandboxed=False), request, core.mountpoint, notices
    )
