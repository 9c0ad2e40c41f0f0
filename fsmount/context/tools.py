"""The MCP tools that give the context, and a skill."""

from fsmount.context.composing import compose
from fsmount.context.gathering import mission_contexts
from fsmount.context.skills import choose_skill
from fsmount.daemon.call import Call
from fsmount.mcp.tool import Tool
from fsmount.notes.slot_files import SlotFiles
from fsmount.notes.tools import read_text


class Context(Tool):
    """Get the slots, skills, notes and what fits `task`."""

    tool_name, needs = "context", "recall"

    task: str = ""

    async def run(self, call: Call) -> str:
        return (await compose(call, task=self.task)).text


class UseSkill(Tool):
    """Get a listed skill's text."""

    tool_name, needs = "use_skill", "history"

    name: str
    slot: str = ""

    async def run(self, call: Call) -> str:
        mission = await call.mission()
        among = [(await call.slot(self.slot)).slot.spec.address] if self.slot else call.slots(mission)
        context, skill = choose_skill(
            self.name, await mission_contexts(call.core, mission, None, among=among)
        )
        return await read_text(SlotFiles(call, await call.slot(context.name), call.caller), skill.path)


TOOLS = [Context, UseSkill]
