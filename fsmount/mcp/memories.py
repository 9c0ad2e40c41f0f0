"""Tools that only memories have."""

import json
from typing import Annotated

from pydantic import Field

from fsmount.client.context import context_of
from fsmount.client.rpc import propose, remember
from fsmount.client.slots import Slots
from fsmount.mcp.files import read_text
from fsmount.mcp.tool import Tool
from policy.context.skills import choose_skill
from policy.names import MISSION_SLOT
from policy.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, SMALLEST_BUDGET

Memory = Annotated[str, Field(description="A memory's name. By default the mission's own.")]


class Remember(Tool):
    """Keep one short fact for later runs, as a dated line in a memory's memory.md."""

    tool_name = "remember"
    effect = "adds"
    text: Annotated[str, Field(description="The fact. Line breaks become spaces.")]
    slot: Memory = MISSION_SLOT
    replaces: Annotated[str, Field(description="For a correction: words of the one bullet to take out.")] = ""

    def call(self, slots: Slots) -> str:
        done = remember(slots.folder(self.slot), self.text.encode(errors="replace"), self.replaces or None)
        return json.dumps(done.to_json())


class Forget(Tool):
    """Take one bullet that is no longer true out of a memory's memory.md. The user can undo it."""

    tool_name = "forget"
    effect = "destroys"
    words: Annotated[str, Field(description="Words that this bullet holds, and no other.")]
    slot: Memory = MISSION_SLOT

    def call(self, slots: Slots) -> str:
        return json.dumps(remember(slots.folder(self.slot), None, self.words).to_json("forgotten"))


class Propose(Tool):
    """Suggest one lesson, or one edit of a skill, for a person to review. A run has one proposal for each
    memory: a later one replaces it."""

    tool_name = "propose"
    effect = "adds"
    lesson: Annotated[str, Field(description="One short rule for later runs.")] = ""
    skill_name: Annotated[str, Field(description="In place of a lesson: the skill to change.")] = ""
    skill_edit: Annotated[str, Field(description="What to change in that skill.")] = ""
    summary: Annotated[str, Field(description="Why, for the reviewer.")] = ""
    slot: Memory = MISSION_SLOT

    def call(self, slots: Slots) -> str:
        return str(propose(slots.folder(self.slot), self.model_dump(exclude={"slot"})))


class Recall(Tool):
    """Search all memories for the passages that best answer some plain words."""

    tool_name = "recall"
    query: Annotated[str, Field(description="Plain words. Case, accents and word forms do not matter.")]
    slot: Annotated[str, Field(description="Only this memory.")] = ""
    limit: Annotated[int, Field(ge=1, le=10**6, description="The most passages.")] = DEFAULT_LIMIT
    budget: Annotated[int, Field(ge=SMALLEST_BUDGET, le=2**31, description="The most bytes.")] = (
        DEFAULT_BUDGET
    )

    def call(self, slots: Slots) -> str:
        return slots.recall(self.query, self.limit, self.budget, self.slot).render()


class Context(Tool):
    """Get what you should start with: the slots, skills, lessons, notes and warnings, as they are now."""

    tool_name = "context"
    task: Annotated[str, Field(description="Your task, to add the passages that best fit it.")] = ""

    def call(self, slots: Slots) -> str:
        return context_of(slots, task=self.task).text


class UseSkill(Tool):
    """Get the full text of a skill that the instructions list."""

    tool_name = "use_skill"
    name: Annotated[str, Field(description="The skill's name.")]
    slot: Annotated[str, Field(description="Its memory, if several have a skill of this name.")] = ""

    def call(self, slots: Slots) -> str:
        only = self.slot and slots.folder(self.slot)
        contexts = [b for b in slots.contexts(as_read=False) if not only or slots.folder(b.name) == only]
        context, skill = choose_skill(self.name, contexts)
        return read_text(f"{slots.folder(context.name)}/{skill.path}")
