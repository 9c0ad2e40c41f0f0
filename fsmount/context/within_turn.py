"""What a hook gives in the course of a turn: lessons to a subagent, and notes at a tool call."""

import os
import re
import time

import trio

from fsmount.automemory.hooks import sync_after_call
from fsmount.cli.requests import Json
from fsmount.context.call_reading import call_in
from fsmount.context.gathering import mission_contexts, note_given
from fsmount.context.reminders import Cued, cued_by, memories_of, render_reminder
from fsmount.context.rendering import render_for_subagent
from fsmount.context.requests import Hook
from fsmount.daemon.core import Core
from fsmount.notes.already_injected import AlreadyInjected, digest_of, note_injected
from fsmount.notes.bullets import statement_of
from fsmount.programs.hooks import Reply, subagent_in
from fsmount.programs.known import PROGRAMS
from fsmount.recall.quoting import note_recalled
from fsmount.runs.live import Runs
from policy.callers import Caller, Run
from policy.names import is_within

_WAIT_SECONDS = 0.5
_MOST_REMINDED = 1000


async def answer_subagent(core: Core, caller: Caller, run: Run, request: Hook) -> Json:
    hooking, records = PROGRAMS[request.program].hooks, core[Runs].records
    if not subagent_in(request.given):  # Then the calls until its end are taken for its own.
        records.update(run, told=_told(core, run)._replace(subagent=os.urandom(4).hex()))
    if request.has_context and hooking.shares_context:
        return {}
    among = memories_of(core, run)
    contexts = await mission_contexts(core, run.mission, None, among=among, seconds=_WAIT_SECONDS)
    text = render_for_subagent(run.mission, contexts, hooking.command_in(request.commands))
    await note_given(core.slots, caller, contexts, text)
    return hooking.output("subagent", Reply(text), request.given)


async def answer_call(core: Core, caller: Caller, run: Run, request: Hook) -> Json:
    hooking, given, records = PROGRAMS[request.program].hooks, request.given, core[Runs].records
    await sync_after_call(core, run, given)
    if not core.slots.config.conversation_rules(run.mission).tool_recall:
        return {}
    record = records.get(run)
    told, top = AlreadyInjected(*record.told or ()), record.folder or "/"
    has_failed = request.moment == "failure" or (False if hooking.tells_failure else None)
    call = call_in(given, str(given.get("cwd") or top), has_failed)
    if told.subagent and re.search(hooking.matchers.get("subagent", "^$"), call.tool):
        records.update(run, told=told._replace(subagent=""))
    files = [path for path in call.files if not is_within(path, core.mountpoint or "/slots")]
    cued, agent = list[Cued](), subagent_in(given) or told.subagent
    with trio.move_on_after(_WAIT_SECONDS):
        cued = await cued_by(core, caller, files, call.complaints, top) if files or call.complaints else []
    if not cued or time.monotonic() > request.deadline:
        return {}
    told, news = _told(core, run), dict[int, Cued]()  # Anew, since a parallel call may have been told.
    for one in cued:
        if (digest := digest_of(f"{agent} {statement_of(one.hit.text)}")) not in told.reminded:
            news.setdefault(digest, one)
    if not news:
        return {}
    records.update(run, told=told._replace(reminded=[*told.reminded, *news][-_MOST_REMINDED:]))
    text, hits = await render_reminder(core, list(news.values()))
    note_injected(records, None if agent else run, (hit.text for hit in hits))
    await note_recalled(core.slots, caller, hits)
    return hooking.output(request.moment, Reply(passages=text))


def _told(core: Core, run: Run) -> AlreadyInjected:
    return AlreadyInjected(*core[Runs].records.get(run).told or ())
