"""What a hook gives a conversation: the context when it lacks that, and the lines that bear on a prompt."""

import contextlib
import time
import zlib
from collections.abc import Sequence
from functools import partial

import trio

from fsmount.cli.requests import Json
from fsmount.context.gathering import mission_contexts, note_given
from fsmount.context.overflow import continuation, overflow_of
from fsmount.context.rendering import CONVERSATIONS_HEADING, render_context
from fsmount.context.requests import Hook
from fsmount.context.slot_context import SlotContext
from fsmount.conversations.pages import LARGEST_HEAD, parse_head, short_id
from fsmount.daemon.core import Core
from fsmount.notes.already_injected import AlreadyInjected, digest_of
from fsmount.notes.bullets import statement_of
from fsmount.programs.hooks import Reply, conversation_in
from fsmount.programs.known import PROGRAMS
from fsmount.recall import relevance
from fsmount.recall.hits import Hit
from fsmount.recall.indexer import indexer_of
from fsmount.recall.quoting import note_recalled, with_marks
from fsmount.recall.ranking import Unit
from fsmount.recall.search import Effort, search
from fsmount.runs.live import Runs
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.slot import Slot
from policy.addresses import Address
from policy.callers import Caller, Run
from policy.names import SCRATCH_SLOT
from policy.text import decode
from policy.units import KIB

_EFFORT = Effort(0.4, 4, 0, is_quick=True)
_CONTEXT_SECONDS, _AWAITED_SECONDS = 0.5, 0.1
_LARGEST_OWN_TEXT = 512 * KIB


async def answer_hook(
    core: Core,
    caller: Caller,
    request: Hook,
    mountpoint: str | None = None,
    notices: Sequence[str] = (),
) -> Json:
    """Without a `mountpoint`, the run has $SLOTFS_SLOTS. Each notice is shown to the user once."""
    run, moment, hooking = caller.reads_for, request.moment, PROGRAMS[request.program].hooks
    if run is None or moment not in ("start", "prompt", "compact"):
        return {}
    slots, records = core.slots, core[Runs].records
    record, conversation = records.get(run), conversation_in(request.given)
    injected, source = AlreadyInjected(*record.told or ()), request.given.get("source")
    compactions = request.compactions or 0
    if moment == "compact" or source in ("compact", "clear") or compactions > injected.compactions:
        page = await _own_page(slots, run, conversation)
        injected = AlreadyInjected(compactions=compactions, page_offset=page[2] if page else 0)
    elif source == "reload":  # Our plugin for opencode holds the context, and has lost it with its process.
        injected = injected._replace(is_due=True, context=None)
    elif moment == "start":
        injected = injected._replace(is_due=True)

    context, passages, hits, notices = "", "", list[Hit](), list(notices)
    if moment == "prompt" and injected.awaited and await _has_arrived(core, run, injected.awaited):
        injected = injected._replace(is_due=True)
    if injected.is_due and (moment == "prompt" or (moment == "start" and hooking.takes_text_at_start)):
        context, injected = await _context(core, caller, request, injected, mountpoint, notices)
    is_continued = moment == "prompt" and injected.overflow and not context
    contexts = await _contexts(core, caller, mountpoint) if is_continued else []
    wants_lines = moment == "prompt" and slots.config.conversation_rules(run.mission).prompt_recall
    if wants_lines and len(context.encode()) + relevance.PROMPT_BUDGET < hooking.budget:
        spared = _CONTEXT_SECONDS if is_continued else 0.1
        with trio.move_on_after(max(request.deadline - time.monotonic() - spared, 0)):
            hits = await _relevant_hits(core, caller, run, request, injected)
        passages = relevance.render(hits)
    if is_continued:
        whole = render_context(
            run.mission, contexts, mountpoint=mountpoint, has_tree=bool(core.mountpoint)
        ).text
        context, rest = continuation(run.mission, whole, injected.overflow, hooking.budget, passages)
        injected = injected.with_lines(_quoted_lines(context))._replace(overflow=rest)
        if len(Reply(context, passages).text.encode()) > hooking.budget:
            passages, hits = "", []
    if time.monotonic() > request.deadline:
        return {}
    await note_given(slots, caller, contexts, context)
    await note_recalled(slots, caller, hits)
    notices = [notice for notice in notices if digest_of(notice) not in injected.lines]
    injected = injected.with_lines([*notices, *(line for hit in hits for line in hit.text.split("\n"))])
    conversations = [*(one for one in record.conversations if one != conversation), conversation]
    if (injected, conversations) != (AlreadyInjected(*record.told or ()), record.conversations):
        records.update(run, told=injected, conversations=conversations)
    return hooking.output(moment, Reply(context, passages, " ".join(f"slotfs: {n}" for n in notices)))


async def _context(
    core: Core,
    caller: Caller,
    request: Hook,
    injected: AlreadyInjected,
    mountpoint: str | None,
    notices: list[str],
) -> tuple[str, AlreadyInjected]:
    """Empty if the conversation has it as it is."""
    assert caller.run
    mission, hooking = caller.run.mission, PROGRAMS[request.program].hooks
    contexts = await _contexts(core, caller, mountpoint)
    notices += [context.availability for context in contexts if context.availability]
    render = partial(render_context, mission, contexts, mountpoint=mountpoint, has_tree=bool(core.mountpoint))
    whole = render().text
    text = whole if len(whole.encode()) <= hooking.budget else render(budget=hooking.budget).text
    # The titles of the latest conversations change all the time, and are not worth a second copy.
    digest = zlib.crc32(whole.partition(f"\n{CONVERSATIONS_HEADING}\n")[0].encode())
    is_first = injected.context is None
    is_outdated = not is_first and (hooking.keeps_first_context or bool(injected.awaited))
    is_given = digest != injected.context and (is_outdated or not request.has_context)
    injected = injected.with_lines(_quoted_lines(whole if request.has_context else text))
    await note_given(core.slots, caller, contexts, text if is_given else "")
    return text if is_given else "", injected._replace(
        context=digest,
        is_due=False,
        overflow=overflow_of(whole, text) if is_given else injected.overflow,
        awaited=[context.address for context in contexts if context.availability and not context.notes],
    )


async def _contexts(core: Core, caller: Caller, mountpoint: str | None) -> list[SlotContext]:
    assert caller.run
    contexts = await mission_contexts(core, caller.run.mission, caller, seconds=_CONTEXT_SECONDS)
    scratch = caller.run.scratch_address if mountpoint else ""
    return [c._replace(address=scratch) if c.name == SCRATCH_SLOT else c for c in contexts]


def _quoted_lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.startswith("> ")]


async def _has_arrived(core: Core, run: Run, awaited: Sequence[str]) -> bool:
    """Whether one of these memories has notes to give now."""
    among = list(map(Address, awaited))
    contexts = await mission_contexts(core, run.mission, None, among=among, seconds=_AWAITED_SECONDS)
    return any(context.notes for context in contexts)


async def _relevant_hits(
    core: Core, caller: Caller, run: Run, request: Hook, injected: AlreadyInjected
) -> list[Hit]:
    slots = core.slots
    scope = slots.present(slots.config.mission(run.mission).readable)
    if not (scope and (terms := relevance.terms_in(str(request.given.get("prompt") or "")))):
        return []
    conversation = conversation_in(request.given)
    page = await _own_page(slots, run, conversation)
    ranking, stats, _ = await search(slots, scope, caller, terms, _EFFORT, page[1] if page else "")
    own, digests = "", set(injected.lines)
    if not relevance.relevant_lines(ranking, stats, terms):
        return []
    if page:
        start = max(injected.page_offset, page[2] - _LARGEST_OWN_TEXT)
        own = decode((await page[0].backend.peek(page[1], start, _LARGEST_OWN_TEXT))[1])

    def is_had(unit: Unit) -> bool:
        """A note that one of the conversation's tool calls names has been read or written in it."""
        note = ranking.notes[unit.note]
        line = note.lines[unit.line]
        return digest_of(line) in digests or f"/{note.place}`" in own or statement_of(line) in own

    hits = relevance.choose(ranking, stats, terms, is_had)
    return relevance.within_budget(await with_marks(core, hits, is_asked=False))


async def _own_page(slots: SlotRegistry, run: Run, conversation: str) -> tuple[Slot, str, int] | None:
    """Its slot, its name and its size."""
    for address in slots.present(slots.config.mission(run.mission).readable):
        slot = slots.root_of(address).slot
        for name in (
            await indexer_of(slot).ending_in(f"-{short_id(conversation)}.md")
            if address.traits.imported
            else ()
        ):
            with contextlib.suppress(OSError):
                st, start = await slot.backend.peek(name, 0, LARGEST_HEAD // 16)
                if parse_head(decode(start)).conversation == conversation:
                    return slot, name, st.st_size
    return None
