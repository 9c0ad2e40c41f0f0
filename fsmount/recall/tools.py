"""The MCP tool `recall`."""

from typing import Annotated

from msgspec import Meta

from fsmount.daemon.call import Call
from fsmount.mcp.tool import Tool
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, SMALLEST_BUDGET
from fsmount.recall.operations import recall_for


class Recall(Tool):
    """Search all memory in plain words. `budget`: bytes."""

    tool_name = needs = "recall"

    query: str
    slot: str = ""
    limit: Annotated[int, Meta(ge=1, le=10**6)] = DEFAULT_LIMIT
    budget: Annotated[int, Meta(ge=SMALLEST_BUDGET, le=2**31)] = DEFAULT_BUDGET

    async def run(self, call: Call) -> str:
        return (await recall_for(call, self.query, self.limit, self.budget, slot=self.slot or None)).render()


TOOLS = [Recall]
