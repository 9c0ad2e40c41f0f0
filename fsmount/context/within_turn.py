"""What a hook gives in the course of a turn: lessons to a subagent, and notes at a tool call."""

import os
import re
import time

import trio

from fsmount.automemory.hooks import sync_after_call
from fsmount.cli.requests import Json
from fsmount.context.call_reading import call_in
from fsmount.context.gathering import mission_contexts, note_given
from fsmount.context.reminders import Cued, cued_by, render_reminder
from fsmount.context.rendering import render_for_subagent
from fsmount.context.requests import Hook
from fsmount.daemon.core import Core
from fsmount.notes.already_injected import AlreadyInjected, digest_of, note_injected
from fsmount.notes.bullets import statement_of
from fsmount.programs.hooks import Reply, subagent_in
from fsmount.programs.known import PROGRAMS
from fsmount.recall.quoting import note_recalled
from fsmount.recall.reading import memories_of
from fsmount.runs.live import Runs
from policy.callers import Caller, Run
from policy.names import is_within

_WAIT_SECONDS = 0.5
_MOST_REMINDED = 1000


async def answer_subagent(core: Core, caller: Caller, run: Run, request: Hook) -> Json:
    hooking = PROGRAMS[request.program].hooks
    is_inherited = request.has_context and hooking.shares_context
    text = "" if is_inherited else await _lessons(core, caller, run, hooking.command_in(request.commands))
    output = hooking.output("subagent", Reply(text), request.given)
    if not subagent_in(request.given):  # Then the calls until its end are taken for its own.
        core[Runs].records.update(run, told=_told(core, run)._replace(subagent=(name := os.urandom(4).hex())))
        _note_reminded(core, run, [digest_of(name)] if output or is_inherited else [])
    return output


async def _lessons(core: Core, caller: Caller, run: Run, command: str) -> str:
    among = [memory.spec.address for memory in memories_of(core.slots, run.mission)]
    contexts = await mission_contexts(core, run.mission, None, among=among, seconds=_WAIT_SECONDS)
    text = render_for_subagent(run.mission, contexts, command)
    await note_given(core.slots, caller, contexts, text)
    return text


async def answer_call(core: Core, caller: Caller, run: Run, request: Hook) -> Json:
    hooking, given, told = PROGRAMS[request.program].hooks, request.given, _told(core, run)
    await sync_after_call(core, run, given)
    if told.subagent and re.search(hooking.matchers.get("subagent", "^$"), str(given.get("tool_name"))):
        core[Runs].records.update(run, told=(told := _told(core, run)._replace(subagent="")))
    agent, lessons = subagent_in(given) or told.subagent, ""
    if agent and hooking.misses_subagents and digest_of(agent) not in _told(core, run).reminded:
        _note_reminded(core, run, [digest_of(agent)])
        lessons = await _lessons(core, caller, run, "")  # This hook does not say what its shell has.
    is_on = core.slots.config.conversation_rules(run.mission).tool_recall
    passages = await _reminder(core, caller, run, request, agent) if is_on else ""
    return hooking.output(request.moment, Reply(lessons, passages))


async def _reminder(core: Core, caller: Caller, run: Run, request: Hook, agent: str) -> str:
    """`agent` is the subagent that has made the call, if any."""
    hooking, given, records = PROGRAMS[request.program].hooks, request.given, core[Runs].records
    top = records.get(run).folder or "/"
    has_failed = request.moment == "failure" or (False if hooking.tells_failure else None)
    call = call_in(given, str(given.get("cwd") or top), has_failed)
    files = [path for path in call.files if not is_within(path, core.mountpoint or "/slots")]
    cued = list[Cued]()
    with trio.move_on_after(_WAIT_SECONDS):
        cued = await cued_by(core, caller, files, call.complaints, top) if files or call.complaints else []
    if not cued or time.monotonic() > request.deadline:
        return ""
    told, news = _told(core, run), dict[int, Cued]()  # Only now, since a parallel call may have been told.
    for one in cued:
        if (digest := digest_of(f"{agent} {statement_of(one.hit.text)}")) not in told.reminded:
            news.setdefault(digest, one)
    if not news:
        return ""
    _note_reminded(core, run, list(news))
    text, hits = await render_reminder(core, list(news.values()))
    note_injected(records, None if agent else run, (hit.text for hit in hits))
    await note_recalled(core.slots, caller, hits)
    return text


def _note_reminded(core: Core, run: Run, digests: list[int]) -> None:
    told = _told(core, run)
    core[Runs].records.update(run, told=told._replace(reminded=[*told.reminded, *digests][-_MOST_REMINDED:]))


def _told(core: Core, run: Run) -> AlreadyInjected:
    return AlreadyInjected.of(core[Runs].records.get(run))
