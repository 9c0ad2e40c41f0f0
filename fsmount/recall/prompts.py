"""What comes with a prompt, unasked."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from fsmount.conversations.pages import LARGEST_HEAD, parse_head, short_id
from fsmount.daemon.core import Core
from fsmount.notes.already_injected import AlreadyInjected, digest_of
from fsmount.notes.bullets import statement_of
from fsmount.recall import relevance
from fsmount.recall.hits import Hit
from fsmount.recall.indexer import indexer_of
from fsmount.recall.quoting import with_marks
from fsmount.recall.ranking import Unit
from fsmount.recall.search import Effort, search
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.slot import Slot
from policy.callers import Caller, Run
from policy.text import decode
from policy.units import KIB

_EFFORT = Effort(0.4, 4, 0, is_quick=True)
_LARGEST_OWN_TEXT = 512 * KIB


class PromptRecall(NamedTuple):
    text: str = ""
    hits: Sequence[Hit] = ()

    def added_to(self, injected: AlreadyInjected) -> AlreadyInjected:
        return injected.with_lines(line for hit in self.hits for line in hit.text.split("\n"))


async def recall_for_prompt(
    core: Core, caller: Caller, run: Run, prompt: str, conversation: str, injected: AlreadyInjected
) -> PromptRecall:
    slots = core.slots
    scope = slots.present(slots.config.mission(run.mission).readable)
    if not (scope and (terms := relevance.terms_in(prompt))):
        return PromptRecall()
    page = await own_page(slots, run, conversation)
    ranking, stats, _ = await search(slots, scope, caller, terms, _EFFORT, page[1] if page else "")
    own, digests = "", set(injected.lines)
    if not relevance.relevant_lines(ranking, stats, terms):
        return PromptRecall()
    if page:
        start = max(injected.page_offset, page[2] - _LARGEST_OWN_TEXT)
        own = decode((await page[0].backend.peek(page[1], start, _LARGEST_OWN_TEXT))[1])

    def is_had(unit: Unit) -> bool:
        """A note that one of the conversation's tool calls names has been read or written in it."""
        note = ranking.notes[unit.note]
        line = note.lines[unit.line]
        return digest_of(line) in digests or f"/{note.place}`" in own or statement_of(line) in own

    hits = relevance.choose(ranking, stats, terms, is_had)
    hits = relevance.within_budget(await with_marks(core, hits, is_asked=False))
    return PromptRecall(relevance.render(hits), hits)


async def own_page(slots: SlotRegistry, run: Run, conversation: str) -> tuple[Slot, str, int] | None:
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
