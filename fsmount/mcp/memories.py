"""Tools that only memories have."""

import json
from typing import Annotated

from msgspec import Meta

from fsmount.client.context import context_of
from fsmount.client.rpc import propose, remember
from fsmount.client.slots import Slots
from fsmount.context.skills import choose_skill
from fsmount.learning.proposals import Proposal
from fsmount.mcp.files import read_text
from fsmount.mcp.tool import Tool
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, SMALLEST_BUDGET
from policy.names import MISSION_SLOT


class RememberTool(Tool):
    """Keep one short fact for later runs. `replaces`: words of an old bullet to take out."""

    tool_name = "remember"
    effect = "adds"

    text: str
    slot: str = ""
    replaces: str = ""

    def call(self, slots: Slots) -> str:
        folder, text = slots.folder(self.slot or MISSION_SLOT), self.text.encode(errors="replace")
        return json.dumps(remember(folder, text, self.replaces or None, anywhere=not self.slot).to_json())


class Forget(Tool):
    """Take out the one bullet with these words."""

    tool_name = "forget"
    effect = "destroys"

    words: str
    slot: str = ""

    def call(self, slots: Slots) -> str:
        done = remember(slots.folder(self.slot or MISSION_SLOT), None, self.words, anywhere=not self.slot)
        return json.dumps(done.to_json("forgotten"))


class ProposeTool(Tool):
    """Suggest a lesson or a skill edit for a person to review."""

    tool_name = "propose"
    effect = "adds"

    lesson: str = ""
    skill_name: str = ""
    skill_edit: str = ""
    summary: str = ""
    slot: str = MISSION_SLOT

    def call(self, slots: Slots) -> str:
        return str(propose(slots.folder(self.slot), {name: getattr(self, name) for name in Proposal._fields}))


class RecallTool(Tool):
    """Search all memory in plain words. `budget`: bytes."""

    tool_name = "recall"

    query: str
    slot: str = ""
    limit: Annotated[int, Meta(ge=1, le=10**6)] = DEFAULT_LIMIT
    budget: Annotated[int, Meta(ge=SMALLEST_BUDGET, le=2**31)] = DEFAULT_BUDGET

    def call(self, slots: Slots) -> str:
        return slots.recall(self.query, self.limit, self.budget, self.slot).render()


class GetContext(Tool):
    """Get the slots, skills, notes and what fits `task`."""

    tool_name = "context"

    task: str = ""

    def call(self, slots: Slots) -> str:
        return context_of(slots, task=self.task).text


class UseSkill(Tool):
    """Get a listed skill's text."""

    tool_name = "use_skill"

    name: str
    slot: str = ""

    def call(self, slots: Slots) -> str:
        only = self.slot and slots.folder(self.slot)
        contexts = [b for b in slots.contexts(as_read=False) if not only or slots.folder(b.name) == only]
        context, skill = choose_skill(self.name, contexts)
        return read_text(slots.files(context.name), skill.path)
