"""The MCP tool `propose`."""

from fsmount.daemon.call import Call
from fsmount.learning.proposals import Proposal
from fsmount.learning.propose import propose_for
from fsmount.mcp.tool import Tool
from policy.names import MISSION_SLOT


class Propose(Tool):
    """Suggest a lesson or a skill edit for a person to review."""

    tool_name = "propose"
    effect, needs = "adds", "history"

    lesson: str = ""
    skill_name: str = ""
    skill_edit: str = ""
    summary: str = ""
    slot: str = MISSION_SLOT

    async def run(self, call: Call) -> str:
        return str(
            await propose_for(call, self.slot, None, {name: getattr(self, name) for name in Proposal._fields})
        )


TOOLS = [Propose]
