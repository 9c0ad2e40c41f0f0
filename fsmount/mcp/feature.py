"""The daemon's side of the MCP server: listing the features' tools, and calling one."""

import functools
from typing import Any

from fsmount import features
from fsmount.cli.requests import Json, Request
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.mcp.tool import Tool
from policy.errors import SlotfsError


class ListTools(Request[list[Json]]):
    for_agents = True
    everything: bool
    """If not, only those that the caller's slots have a use for."""


class CallTool(Request[str]):
    for_agents = True
    name: str
    arguments: dict[str, Any]


@functools.cache
def tools() -> dict[str, type[Tool]]:
    return {tool.tool_name: tool for module in features.modules_named("tools") for tool in module.TOOLS}


def register(core: Core) -> None:
    tools()


@handles
async def _list(call: Call, request: ListTools) -> list[Json]:
    traits = [] if request.everything else [address.traits for address in call.slots(await call.mission())]
    return [
        tool.described()
        for tool in tools().values()
        if request.everything or any(not tool.needs or getattr(one, tool.needs) for one in traits)
    ]


@handles
async def _call(call: Call, request: CallTool) -> str:
    if request.name not in tools():
        raise SlotfsError(f"There is no tool `{request.name}` any more. Start the MCP server anew.")
    tool = tools()[request.name].parsed(request.arguments)
    try:
        return await tool.run(call)
    except OSError as error:
        subject = f"{path}: " if (path := getattr(tool, "path", "")) else ""
        raise SlotfsError(f"{subject}{str(error.strerror).rstrip('.')}.") from None
