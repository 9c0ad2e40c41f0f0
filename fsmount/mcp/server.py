"""The MCP server. Its tools go through the mount like any program, so it has no rules of its own."""

import inspect
from importlib.metadata import version
from typing import Any

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from fsmount.client.context import context_of
from fsmount.client.rpc import Attempt
from fsmount.client.slots import Slots
from fsmount.mcp.browsing import FileGrep, FileList, FileSearch
from fsmount.mcp.files import FileCreate, FileDelete, FileRead
from fsmount.mcp.memories import Propose, Remember, UseSkill
from fsmount.mcp.tool import Tool
from policy.errors import SlotfsError, UsageError
from policy.text import printable

_FILE_TOOLS: list[type[Tool]] = [FileList, FileRead, FileCreate, FileDelete, FileSearch, FileGrep]
_MEMORY_TOOLS: list[type[Tool]] = [Remember, Propose, UseSkill]
_TOOL_ADVICE = "This server's tools reach the slots. They take a slot's name, and paths relative to it.\n\n"


def serve(slots: Slots, notice: str | None, *, with_context: bool) -> None:
    """`notice` is for the user, who seldom sees a server's standard error."""
    offered = (_FILE_TOOLS if slots.folders else []) + (
        _MEMORY_TOOLS if any(address.is_memory for address in slots.folders) else []
    )
    tools = {tool.tool_name: tool for tool in offered}

    async def list_tools(request: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(tool) for tool in offered])

    async def call_tool(request: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text = await anyio.to_thread.run_sync(
                _call, _parsed(tools, params.name, params.arguments or {}), slots
            )
        except SlotfsError as error:
            return types.CallToolResult(
                content=[types.TextContent(text=printable(str(error)))], is_error=True
            )
        return types.CallToolResult(content=[types.TextContent(text=text)])

    server: Server[Any] = Server(
        "slotfs",
        version=version("slotfs"),
        instructions=(f"Tell the user: {printable(notice)}\n\n" if notice else "")
        + (_TOOL_ADVICE if tools else "")
        + (context_of(slots).text if with_context else ""),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def converse() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(converse)


def _described(tool: type[Tool]) -> types.Tool:
    schema = tool.model_json_schema()
    properties = {
        name: {k: v for k, v in field.items() if k != "title"} for name, field in schema["properties"].items()
    }
    return types.Tool(
        name=tool.tool_name,
        description=inspect.getdoc(tool),
        input_schema={"type": "object", "properties": properties, "required": schema.get("required", [])},
        annotations=types.ToolAnnotations(
            read_only_hint=tool.effect == "reads",
            destructive_hint=tool.effect == "destroys",
            open_world_hint=False,
        ),
    )


def _parsed(tools: dict[str, type[Tool]], name: str, arguments: dict[str, Any]) -> Tool:
    if name not in tools:
        raise UsageError(f"There is no tool `{name}`. There are: {', '.join(tools) or 'none'}.")
    if "folder" in arguments:
        raise UsageError("The parameter `folder` is now called `slot`. Call again with `slot`.")
    try:
        # Some clients send null for each parameter that they leave out.
        return tools[name].model_validate(
            {key: value for key, value in arguments.items() if value is not None}
        )
    except ValidationError as error:
        faults = "; ".join(
            f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg']}" for fault in error.errors()
        )
        raise UsageError(f"{faults}. {name} takes: {', '.join(tools[name].model_fields)}.") from None


def _call(tool: Tool, slots: Slots) -> str:
    attempt = Attempt(*slots.folders.values())
    try:
        return tool.call(slots)
    except OSError as error:
        # In this thread, because a refusal's reason is kept for the thread that met it.
        subject = getattr(tool, "path", "") or getattr(tool, "slot", "")
        raise SlotfsError(f"{subject}: {attempt.explain(error)}") from None
