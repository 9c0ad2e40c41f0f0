"""The hooks of an agent program. Each conversation of one that was started plainly is a run."""

import contextlib
import os

import trio

from fsmount.cli.requests import Json
from fsmount.context.injection import answer_hook
from fsmount.context.requests import Hook
from fsmount.context.within_turn import answer_call, answer_subagent
from fsmount.conversations.live import Conversations, is_named_for
from fsmount.daemon.call import Call
from fsmount.daemon.router import handles
from fsmount.programs.hooks import WITHIN_A_TURN, conversation_in, host_in, subagent_in
from fsmount.programs.known import program_named
from fsmount.runs.live import Runs
from fsmount.runs.records import Start
from policy.callers import Caller, Run, agent
from policy.errors import SlotfsError
from policy.names import NO_MISSION

_IMPORT_SECONDS = 0.7


@handles
async def _hook(call: Call, request: Hook) -> Json:
    core, runs = call.core, call.core[Runs]
    program, moment, given = request.program, request.moment, request.given
    conversation, mark = conversation_in(given), program_named(program).hooks.compaction_mark
    if subagent := subagent_in(given):
        core.identifier.add_subagent(subagent, conversation)
        if moment not in WITHIN_A_TURN:
            return {}
    if mark and moment == "prompt" and request.compactions is None:
        return {"count": mark}  # The hook counts, since we open no file that a caller names.
    if call.door is None and not os.path.exists(f"/proc/{call.caller.thread}"):  # It has stopped waiting.
        call.caller = core.identifier.identify(request.parent, os.getuid())
    caller = call.caller
    if call.origin.slots or (caller.run and not runs.is_conversation(caller.run)):
        return await _answer(call, caller, request, None if call.origin.slots else core.mountpoint)
    if not (caller.is_owner or caller.run) or not conversation:
        raise SlotfsError("A hook has to name its conversation, and run as you, outside any container.")
    return await _of_conversation(call, request, conversation)


async def _of_conversation(call: Call, request: Hook, conversation: str) -> Json:
    core, conversations, runs = call.core, call.core[Conversations], call.core[Runs]
    caller, moment = call.caller, request.moment
    is_program = request.parent and (request.is_installed or is_named_for(request.parent, request.program))
    pid = request.parent if is_program else None
    _, run = conversations.run_of(request.program, conversation)
    if moment in ("start", "prompt"):
        run = await _started(call, request, run, pid)
    if run is None:  # Unless a subagent has started this subagent, its conversation is unknown.
        is_nested = subagent_in(request.given) and caller.run and caller.run.mission != NO_MISSION
        return await _answer(call, caller, request, core.mountpoint) if is_nested else {}
    if pid and moment in ("start", "prompt", "tool"):
        runs.hold(pid, run, "agent", conversation=conversation, is_at_work=moment == "tool")
    transcript = str(request.given.get("transcript_path") or "")
    if moment == "prompt":
        conversations.begin_turn(run, caller.thread, transcript)
    if moment in ("turn", "end") and os.path.lexists(transcript or "/"):
        conversations.import_soon(run, caller.thread)
    if moment == "end":
        runs.end(pid or 0, run)
        conversations.clean_up(run)
    if moment == "prompt" and (conversations.imports.marked | conversations.imports.under_way) - {run}:
        with trio.move_on_after(_IMPORT_SECONDS):  # What was just said to another program may bear on it.
            await conversations.imports.flush()
    return await _answer(call, agent(caller.thread, run, sandboxed=False), request, core.mountpoint)


async def _answer(call: Call, caller: Caller, request: Hook, mountpoint: str | None) -> Json:
    if caller.reads_for and request.moment in WITHIN_A_TURN:
        answer = answer_subagent if request.moment == "subagent" else answer_call
        return await answer(call.core, caller, caller.reads_for, request)
    return await answer_hook(call.core, caller, request, mountpoint, call.notices)


async def _started(call: Call, request: Hook, run: Run | None, pid: int | None) -> Run:
    core = call.core
    if run is None or request.moment == "start" or (pid and not core[Runs].is_live(run)):
        host, folder = host_in(request.given)
        start = Start(request.program, conversation_in(request.given), str(folder or call.folder), host)
        run = await core[Conversations].start(call, start, pid)
    await core.config.refresh()
    call.notices += [f"The last good config is serving. {core.config.error}"] if core.config.error else []
    with contextlib.suppress(OSError):  # Only `check` looks at it.
        core.store.save(f"hooks/{request.program}", "")
    return run
