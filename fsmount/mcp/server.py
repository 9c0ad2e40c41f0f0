"""The MCP server, on standard input and output. It has no rules of its own.

The official SDK takes a second to import, for which an agent would wait at every start. The few methods that
a server of tools needs are answered here instead, and the tests use the SDK's client.
"""

import json
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from fsmount import VERSION
from fsmount.client.context import context_of
from fsmount.client.rpc import Attempt
from fsmount.client.slots import Slots
from fsmount.host.membership import has_context_already
from fsmount.mcp.browsing import FileGrep, FileList, FileSearch
from fsmount.mcp.files import FileCreate, FileDelete, FileEdit, FileRead
from fsmount.mcp.joining import join_or_start, slots_of_conversation
from fsmount.mcp.memories import Forget, GetContext, ProposeTool, RecallTool, RememberTool, UseSkill
from fsmount.mcp.tool import Tool
from policy.errors import SlotfsError
from policy.text import clip, count, printable

_FILE_TOOLS: list[type[Tool]] = [FileList, FileRead, FileCreate, FileEdit, FileDelete, FileSearch, FileGrep]
_READING_TOOLS: list[type[Tool]] = [GetContext, RecallTool]
_MEMORY_TOOLS: list[type[Tool]] = [RememberTool, Forget, ProposeTool, UseSkill]
# Some clients cut the instructions here.
_OPENING_LENGTH = 2048
_FOR_HOOKED = "Memory that lasts between conversations. If you were not given its notes, call `context`."


_HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_VERSION, _META = "2026-07-28", "io.modelcontextprotocol/"
_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND, _INVALID_PARAMS = -32700, -32600, -32601, -32602


class _ProtocolError(Exception):
    """With a code and a message."""


def serve(mission: str | None, run_id: str | None, program: str | None) -> None:
    """With a `program`, whose hooks give the context, it needs no daemon until a tool is called."""
    if program:
        tools = [*_FILE_TOOLS, *_READING_TOOLS, *_MEMORY_TOOLS]
        server = _Server(partial(slots_of_conversation, program), tools, _FOR_HOOKED)
    else:
        slots, notice = join_or_start(mission, run_id)
        if notice:
            print(printable(notice), file=sys.stderr)
        tools = [
            *(_FILE_TOOLS if slots.folders else []),
            *(_READING_TOOLS if any(address.traits.recall for address in slots.folders) else []),
            *(_MEMORY_TOOLS if any(address.traits.history for address in slots.folders) else []),
        ]
        names = [tool.tool_name for tool in tools]
        server = _Server(
            lambda _: slots, tools, _instructions(slots, names, notice, not has_context_already())
        )
    for line in filter(bytes.strip, sys.stdin.buffer):
        # Each in a thread, so that a slow call holds up no other.
        threading.Thread(target=server.answer, args=(line,)).start()
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()


class _Server:
    def __init__(
        self, slots_for: Callable[[object], Slots], tools: list[type[Tool]], instructions: str
    ) -> None:
        """`slots_for` gets a call's `_meta`."""
        self._slots_for, self._instructions = slots_for, instructions
        self._tools = {tool.tool_name: tool for tool in tools}
        self._writing = threading.Lock()

    def answer(self, line: bytes) -> None:
        reply: dict[str, object] = {"jsonrpc": "2.0", "id": None}
        try:
            match json.loads(line):
                case {"id": str() | int() as number, "method": str(method), **rest}:
                    reply["id"] = number
                    reply["result"] = self._result(method, rest.get("params") or {})
                case dict():  # A notification, or a reply.
                    return
                case _:
                    raise _ProtocolError(_INVALID_REQUEST, "A message has to be one JSON object.")
        except _ProtocolError as error:
            reply["error"] = {"code": error.args[0], "message": printable(error.args[1])}
        except (ValueError, RecursionError):
            reply["error"] = {"code": _PARSE_ERROR, "message": "That line is not JSON."}
        with self._writing:
            print(json.dumps(reply, separators=(",", ":")), flush=True)

    def _result(self, method: str, params: Any) -> dict[str, object]:
        if not isinstance(params, dict):
            raise _ProtocolError(_INVALID_PARAMS, "`params` has to be an object.")
        about = {"name": "slotfs", "version": VERSION}
        greeting = {"capabilities": {"tools": {}}, "instructions": self._instructions}
        result: dict[str, object]
        match method:
            case "initialize":
                wanted = params.get("protocolVersion")
                agreed = wanted if wanted in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[-1]
                return {"protocolVersion": agreed, "serverInfo": about, **greeting}
            case "server/discover":
                result = {"supportedVersions": [_STATELESS_VERSION], **greeting}
            case "tools/list":
                result = {"tools": [tool.described() for tool in self._tools.values()]}
            case "tools/call":
                result = self._called(params.get("name"), params.get("arguments") or {}, params.get("_meta"))
            case "ping":
                result = {}
            case _:
                raise _ProtocolError(_METHOD_NOT_FOUND, f"This server has only tools, and no `{method}`.")
        if isinstance(meta := params.get("_meta"), dict) and f"{_META}protocolVersion" in meta:
            result |= {"resultType": "complete", "_meta": {f"{_META}serverInfo": about}}
            result |= {} if method in ("tools/call", "ping") else {"ttlMs": 0, "cacheScope": "private"}
        return result

    def _called(self, name: object, arguments: object, meta: object) -> dict[str, object]:
        if not (isinstance(name, str) and name in self._tools and isinstance(arguments, dict)):
            raise _ProtocolError(
                _INVALID_PARAMS, f"There is no tool `{name}`. There are: {', '.join(self._tools) or 'none'}."
            )
        try:
            text, is_error = _call(self._tools[name].parsed(arguments), self._slots_for(meta)), False
        except SlotfsError as error:
            text, is_error = "\n".join(map(printable, [str(error), *error.listing])), True
        return {"content": [{"type": "text", "text": text}], "isError": is_error}


def _instructions(slots: Slots, tools: list[str], notice: str | None, with_context: bool) -> str:
    """An opening that stands alone, and then the context. The user seldom sees a server's standard error."""
    context = context_of(slots, paths_only=not with_context)
    names = ", ".join(sorted(address.slot_name for address in slots.folders))
    lines = [f"Tell the user: {notice}"] if notice else []
    if tools:
        lines.append(f"This server is memory that lasts between runs. Its tools: {', '.join(tools)}.")
        lines.append(f"They take paths relative to a slot, and its name: {clip(names, 300)}.")
    if RecallTool.tool_name in tools:
        keeping = ", and `remember` to keep a fact" if RememberTool.tool_name in tools else ""
        lines.append(f"Use `recall` before you work something out anew{keeping}.")
    if with_context and GetContext.tool_name in tools:
        lines.append(
            "The notes to start with follow. Your client may cut them: the tool `context` gives them whole."
        )
    for shown, warning in enumerate(context.warnings):
        if len("\n".join(lines)) + len(warning) > _OPENING_LENGTH - 100:
            lines.append(f"And {count(len(context.warnings) - shown, 'more warning')}, which `context` has.")
            break
        lines.append(f"Warning: {warning}")
    return "".join(f"{printable(line)}\n" for line in lines) + (f"\n{context.text}" if with_context else "")


def _call(tool: Tool, slots: Slots) -> str:
    attempt = Attempt(*slots.folders.values())
    try:
        return tool.call(slots)
    except OSError as error:
        # In this thread, because a refusal's reason is kept for the thread that met it.
        subject = getattr(tool, "path", "") or getattr(tool, "slot", "")
        raise SlotfsError(f"{subject}: {attempt.explain(error)}") from None
