"""The MCP tool `recall`."""

from typing import Annotated

from msgspec import Meta

from fsmount.daemon.call import Call
from fsmount.mcp.tool import Tool
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT, SMALLEST_BUDGET
from fsmount.recall.operations import recall_for
from fsmount.recall.periods import period_between
from policy.errors import UsageError


class Recall(Tool):
    """Search memory by words, a file's path or a time (2w, 2026-11-02). `budget`: bytes."""

    tool_name = needs = "recall"

    query: str = ""
    slot: str = ""
    limit: Annotated[int, Meta(ge=1, le=10**6)] = DEFAULT_LIMIT
    budget: Annotated[int, Meta(ge=SMALLEST_BUDGET, le=2**31)] = DEFAULT_BUDGET
    since: str = ""
    until: str = ""

    async def run(self, call: Call) -> str:
        if not (self.query or self.since or self.until):
            raise UsageError("There is nothing to search for. Give `query`, `since` or `until`.")
        period = period_between(self.since, self.until, call.zone)
        found = await recall_for(
            call, self.query, self.limit, self.budget, slot=self.slot or None, period=period
        )
        return found.render()


TOOLS = [Recall]
