"""The MCP server. Its tools go through the mount like any program, so it has no rules of its own."""

import inspect
from importlib.metadata import version
from typing import Any

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from fsmount.client.context import context_of
from fsmount.client.rpc import Attempt
from fsmount.client.slots import Slots
from fsmount.mcp.browsing import FileGrep, FileList, FileSearch
from fsmount.mcp.files import FileCreate, FileDelete, FileEdit, FileRead
from fsmount.mcp.memories import Context, Forget, Propose, Recall, Remember, UseSkill
from fsmount.mcp.tool import Tool
from policy.errors import SlotfsError, UsageError
from policy.text import clip, count, printable

_FILE_TOOLS: list[type[Tool]] = [FileList, FileRead, FileCreate, FileEdit, FileDelete, FileSearch, FileGrep]
_READING_TOOLS: list[type[Tool]] = [Context, Recall]
_MEMORY_TOOLS: list[type[Tool]] = [Remember, Forget, Propose, UseSkill]
# Some clients cut the instructions here.
_OPENING_LENGTH = 2048


def serve(slots: Slots, notice: str | None, *, with_context: bool) -> None:
    """`notice` is for the user, who seldom sees a server's standard error."""
    offered = [
        *(_FILE_TOOLS if slots.folders else []),
        *(_READING_TOOLS if any(address.is_memory for address in slots.folders) else []),
        *(_MEMORY_TOOLS if any(address.keeps_notes for address in slots.folders) else []),
    ]
    tools = {tool.tool_name: tool for tool in offered}

    async def list_tools(request: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(tool) for tool in offered])

    async def call_tool(request: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in tools:
            message = f"There is no tool `{params.name}`. There are: {', '.join(tools) or 'none'}."
            raise MCPError(types.INVALID_PARAMS, printable(message))
        try:
            text = await anyio.to_thread.run_sync(
                _call, _parsed(tools[params.name], params.arguments or {}), slots
            )
        except SlotfsError as error:
            text = "\n".join(map(printable, [str(error), *error.listing]))
            return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text)])

    server: Server[Any] = Server(
        "slotfs",
        version=version("slotfs"),
        instructions=_instructions(slots, list(tools), notice, with_context),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def converse() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(converse)


def _instructions(slots: Slots, tools: list[str], notice: str | None, with_context: bool) -> str:
    """An opening that stands alone, and then the context."""
    context = context_of(slots, paths_only=not with_context)
    names = ", ".join(sorted(address.slot_name for address in slots.folders))
    lines = [f"Tell the user: {notice}"] if notice else []
    if tools:
        lines.append(f"This server is memory that lasts between runs. Its tools: {', '.join(tools)}.")
        lines.append(f"They take paths relative to a slot, and its name: {clip(names, 300)}.")
    if Recall.tool_name in tools:
        keeping = ", and `remember` to keep a fact" if Remember.tool_name in tools else ""
        lines.append(f"Use `recall` before you work something out anew{keeping}.")
    if with_context and Context.tool_name in tools:
        lines.append(
            "The notes to start with follow. Your client may cut them: the tool `context` gives them whole."
        )
    for shown, warning in enumerate(context.warnings):
        if len("\n".join(lines)) + len(warning) > _OPENING_LENGTH - 100:
            lines.append(f"And {count(len(context.warnings) - shown, 'more warning')}, which `context` has.")
            break
        lines.append(f"Warning: {warning}")
    return "".join(f"{printable(line)}\n" for line in lines) + (f"\n{context.text}" if with_context else "")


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


def _parsed(tool: type[Tool], arguments: dict[str, Any]) -> Tool:
    if "folder" in arguments and not arguments.get("slot"):
        raise UsageError("The parameter `folder` is now called `slot`. Call again with `slot`.")
    try:
        return tool.model_validate(arguments)
    except ValidationError as error:
        faults = "; ".join(
            f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg']}" for fault in error.errors()
        )
        raise UsageError(f"{faults}. {tool.tool_name} takes: {', '.join(tool.model_fields)}.") from None


def _call(tool: Tool, slots: Slots) -> str:
    attempt = Attempt(*slots.folders.values())
    try:
        return tool.call(slots)
    except OSError as error:
        # In this thread, because a refusal's reason is kept for the thread that met it.
        subject = getattr(tool, "path", "") or getattr(tool, "slot", "")
        raise SlotfsError(f"{subject}: {attempt.explain(error)}") from None
