"""What a hook gives a conversation: the context when it lacks that, and what bears on a prompt."""

import time
import zlib
from collections.abc import Callable, Sequence
from functools import partial

import trio

from fsmount.automemory.hooks import sync_at_hook
from fsmount.cli.requests import Json
from fsmount.context.gathering import mission_contexts, note_given
from fsmount.context.handoff import catch_up, handoff_for, own_requests
from fsmount.context.overflow import continuation, overflow_of
from fsmount.context.own_notes import without_loaded
from fsmount.context.rendering import CONVERSATIONS_HEADING, Context, render_context
from fsmount.context.requests import Hook
from fsmount.context.slot_context import SlotContext
from fsmount.conversations.catalog import last_import
from fsmount.daemon.core import Core
from fsmount.notes.already_injected import AlreadyInjected, digest_of
from fsmount.programs.hooks import Reply, conversation_in
from fsmount.programs.known import PROGRAMS
from fsmount.recall.prompts import PromptRecall, recall_for_prompt
from fsmount.recall.quoting import note_recalled
from fsmount.recall.reading import page_of
from fsmount.recall.relevance import PROMPT_BUDGET
from fsmount.runs.live import Runs
from policy.addresses import Address
from policy.callers import Caller, Run
from policy.names import SCRATCH_SLOT

_CONTEXT_SECONDS, _AWAITED_SECONDS = 0.5, 0.1
_SECONDS_AFTER_IMPORTS = 0.8
_MOST_FOR_REQUESTS = 6000


async def answer_hook(
    core: Core, caller: Caller, request: Hook, mountpoint: str | None, notices: Sequence[str]
) -> Json:
    """Without a `mountpoint`, the run has $SLOTFS_SLOTS. Each notice is shown to the user once."""
    run, moment, hooking = caller.reads_for, request.moment, PROGRAMS[request.program].hooks
    news = await sync_at_hook(core, caller, request.program, moment, request.given, request.parent)
    notices = [*notices, *news]
    if run is None or moment not in ("start", "prompt", "compact"):
        return {}
    slots, records = core.slots, core[Runs].records
    record, conversation = records.get(run), conversation_in(request.given)
    takes_text = moment == "prompt" or (moment == "start" and hooking.takes_text_at_start)
    injected = await _updated(core, run, request, takes_text, can_wait=request.can_wait and not notices)
    if injected is None:
        return {"wait": True}

    context, handoff, recalled = "", "", PromptRecall()
    if injected.awaits_handoff and takes_text:
        handoff, injected = await _handoff(core, caller, request, injected, mountpoint)
    budget = hooking.budget - len(handoff.encode()) - bool(handoff)
    if moment == "prompt" and injected.awaited and await _has_arrived(core, run, injected.awaited):
        injected = injected._replace(is_due=True)
    if injected.is_due and takes_text:
        context, injected = await _context(core, caller, request, injected, mountpoint, notices, budget)
    is_continued = moment == "prompt" and injected.overflow and not context
    contexts = await _contexts(core, caller, mountpoint) if is_continued else []
    wants_lines = moment == "prompt" and slots.config.conversation_rules(run.mission).prompt_recall
    if wants_lines and len(context.encode()) + PROMPT_BUDGET < budget:
        spared = _CONTEXT_SECONDS if is_continued else 0.1
        with trio.move_on_after(max(request.deadline - time.monotonic() - spared, 0)):
            prompt = str(request.given.get("prompt") or "")
            recalled = await recall_for_prompt(core, caller, run, prompt, conversation, injected)
    if is_continued:
        whole = _renderer(core, run, request, contexts, mountpoint)().text
        context, rest = continuation(run.mission, whole, injected.overflow, budget, recalled.text)
        injected = injected.with_lines(_quoted_lines(context))._replace(overflow=rest)
        if len(Reply(context, recalled.text).text.encode()) > budget:
            recalled = PromptRecall()
    if time.monotonic() > request.deadline:
        return {}
    await note_given(slots, caller, contexts, context)
    await note_recalled(slots, caller, recalled.hits)
    notices = [notice for notice in notices if digest_of(notice) not in injected.lines]
    injected = recalled.added_to(injected).with_lines(notices)
    conversations = [*(one for one in record.conversations if one != conversation), conversation]
    if (injected, conversations) != (AlreadyInjected.of(record), record.conversations):
        records.update(run, told=injected, conversations=conversations)
    passages = Reply(handoff, recalled.text).text
    reply = Reply(context, passages, " ".join(f"slotfs: {notice}" for notice in notices))
    return hooking.output(moment, reply, request.given)


async def _handoff(
    core: Core, caller: Caller, request: Hook, injected: AlreadyInjected, mountpoint: str | None
) -> tuple[str, AlreadyInjected]:
    """The first prompt may come long after the start, so it gets a new one if a page has changed since."""
    assert caller.run
    text, stamp, is_start = "", last_import(core.store.home, caller.run.mission), request.moment == "start"
    if is_start or stamp != injected.handoff_stamp:
        text, pages = await handoff_for(core, caller, conversation_in(request.given), mountpoint)
        text = "" if digest_of(text) in injected.lines else text
        injected = injected.with_lines([text, *pages, *_quoted_lines(text)] if text else ())
    return text, injected._replace(awaits_handoff=is_start, handoff_stamp=stamp if is_start else None)


async def _updated(
    core: Core, run: Run, request: Hook, takes_text: bool, *, can_wait: bool
) -> AlreadyInjected | None:
    """What the conversation has, after what the hook reports. None if the hook has to wait for an import."""
    record, conversation = core[Runs].records.get(run), conversation_in(request.given)
    injected, source = AlreadyInjected.of(record), request.given.get("source")
    moment, compactions = request.moment, request.compactions or 0
    is_compacted = moment == "compact" or source == "compact" or compactions > injected.compactions
    is_new = moment == "start" or source == "reload" or conversation not in record.conversations
    awaits_handoff = (is_new or injected.awaits_handoff) and not is_compacted
    if is_compacted or (awaits_handoff and takes_text):
        with trio.move_on_after(max(request.deadline - time.monotonic() - _SECONDS_AFTER_IMPORTS, 0)) as wait:
            await catch_up(core, run, conversation, is_own=is_compacted)
        if wait.cancelled_caught and can_wait:
            return None
    if is_compacted or source == "clear":
        page = await page_of(core.slots, run, conversation)
        injected = injected.after_compaction(compactions, page.size if page else 0)
        core[Runs].records.update(run, told=injected)  # If this hook is too late, the next brings it all.
    elif source == "reload":  # Our plugin for opencode holds the context, and has lost it with its process.
        injected = injected._replace(is_due=True, context=None)
    elif moment == "start":
        injected = injected._replace(is_due=True)
    return injected._replace(awaits_handoff=awaits_handoff, subagent="")


async def _context(
    core: Core,
    caller: Caller,
    request: Hook,
    injected: AlreadyInjected,
    mountpoint: str | None,
    notices: list[str],
    budget: int,
) -> tuple[str, AlreadyInjected]:
    """Empty if the conversation has it as it is. After a compaction, the user's own words follow it."""
    assert caller.run
    hooking, requests, is_first = PROGRAMS[request.program].hooks, "", injected.context is None
    conversation, is_compacted = conversation_in(request.given), is_first and injected.page_offset
    if is_compacted and (page := await page_of(core.slots, caller.run, conversation)):
        page, room = page._replace(size=injected.page_offset), min(budget // 3, _MOST_FOR_REQUESTS)
        requests = await own_requests(core, caller, page, room, mountpoint)
        budget -= len(requests.encode()) + 1
    contexts = await _contexts(core, caller, mountpoint)
    notices += [context.availability for context in contexts if context.availability]
    render = _renderer(core, caller.run, request, contexts, mountpoint)
    whole = render().text
    text = whole if len(whole.encode()) <= budget else render(budget=budget).text
    # The titles of the latest conversations change all the time, and are not worth a second copy.
    digest = zlib.crc32(whole.partition(f"\n{CONVERSATIONS_HEADING}\n")[0].encode())
    is_outdated = not is_first and (hooking.keeps_first_context or bool(injected.awaited))
    is_given = digest != injected.context and (is_outdated or not request.has_context)
    injected = injected.with_lines(_quoted_lines((whole if request.has_context else text) + requests))
    await note_given(core.slots, caller, contexts, text if is_given else "")
    return Reply(text if is_given else "", requests).text, injected._replace(
        context=digest,
        is_due=False,
        overflow=overflow_of(whole, text) if is_given else injected.overflow,
        awaited=[context.address for context in contexts if context.availability and not context.notes],
    )


def _renderer(
    core: Core, run: Run, request: Hook, contexts: Sequence[SlotContext], mountpoint: str | None
) -> Callable[..., Context]:
    command, has_tree = PROGRAMS[request.program].hooks.command_in(request.commands), bool(core.mountpoint)
    return partial(
        render_context, run.mission, contexts, mountpoint=mountpoint, has_tree=has_tree, command=command
    )


async def _contexts(core: Core, caller: Caller, mountpoint: str | None) -> list[SlotContext]:
    assert caller.run
    contexts = await mission_contexts(core, caller.run.mission, caller, seconds=_CONTEXT_SECONDS)
    contexts = without_loaded(core, caller.run, contexts)
    scratch = caller.run.scratch_address if mountpoint else ""
    return [c._replace(address=scratch) if c.name == SCRATCH_SLOT else c for c in contexts]


def _quoted_lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.startswith("> ")]


async def _has_arrived(core: Core, run: Run, awaited: Sequence[str]) -> bool:
    """Whether one of these memories has notes to give now."""
    among = list(map(Address, awaited))
    contexts = await mission_contexts(core, run.mission, None, among=among, seconds=_AWAITED_SECONDS)
    return any(context.notes for context in contexts)
