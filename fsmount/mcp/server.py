"""The MCP server, on standard input and output. The tools themselves are in the daemon.

The official SDK takes a second to import, for which an agent would wait at every start. The few methods that
a server of tools needs are answered here instead, and the tests use the SDK's client.
"""

import json
import sys
import threading

from fsmount import VERSION
from fsmount.cli import client
from fsmount.mcp.joining import has_context_already, join_or_start
from policy.errors import SlotfsError
from policy.text import printable

TYPE_CHECKING = False  # A client waits for the list of tools, so this module loads little.
if TYPE_CHECKING:
    from typing import Any

_FOR_HOOKED = "Memory that lasts between conversations. If you were not given its notes, call `context`."
_CONVERSATION = "slotfs_conversation"
"""The argument by which our plugin for opencode says whose call it is."""

_HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_VERSION, _META = "2026-07-28", "io.modelcontextprotocol/"
_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND, _INVALID_PARAMS = -32700, -32600, -32601, -32602


class _ProtocolError(Exception):
    """With a code and a message."""


def serve(mission: str | None, run_id: str | None, program: str | None) -> None:
    """With a `program`, whose hooks give the context, it needs no daemon until a tool is called."""
    if program:
        server = _Server(program, _all_tools(), _FOR_HOOKED)
    else:
        if notice := join_or_start(mission, run_id):
            print(printable(notice), file=sys.stderr)
        tools = client.ask("listtools", {"everything": False})
        about = {"tools": [tool["name"] for tool in tools], "notice": notice}
        server = _Server(
            None, tools, client.ask("getinstructions", about | {"has_context": has_context_already()})
        )
    for line in filter(bytes.strip, sys.stdin.buffer):
        # Each in a thread, so that a slow call holds up no other.
        threading.Thread(target=server.answer, args=(line,)).start()
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()


def _all_tools() -> "list[dict[str, Any]]":
    try:
        tools: list[dict[str, Any]] = client.ask("listtools", {"everything": True})
    except SlotfsError:  # The conversation keeps its tools, which work once the daemon does.
        from fsmount.mcp import feature

        return [tool.described() for tool in feature.tools().values()]
    return tools


class _Server:
    def __init__(self, program: str | None, tools: "list[dict[str, Any]]", instructions: str) -> None:
        self._program, self._instructions = program, instructions
        self._tools = {tool["name"]: tool for tool in tools}
        self._writing, self._joining = threading.Lock(), threading.Lock()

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

    def _result(self, method: str, params: "Any") -> dict[str, object]:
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
                result = {"tools": list(self._tools.values())}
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
            conversation = arguments.pop(_CONVERSATION, None) or _conversation_in(meta)
            if self._program:  # For each call, since a server outlasts a conversation.
                with self._joining:
                    join_or_start(None, None, follows_hooks=True, conversation=conversation)
            call = {"name": name, "arguments": arguments}
            text, is_error = client.ask("calltool", call, conversation=conversation), False
        except OSError as error:
            text, is_error = f"slotfs cannot be reached: {error.strerror}. See `slotfs status`.", True
        except SlotfsError as error:
            text, is_error = "\n".join(map(printable, [str(error), *error.listing])), True
        return {"content": [{"type": "text", "text": text}], "isError": is_error}


def _conversation_in(meta: "Any") -> object:
    """Codex names it. For a subagent, the thread is the subagent's own."""
    match meta:
        case {"x-codex-turn-metadata": {"session_id": str(name)}} | {"threadId": str(name)}:
            return name
    return None
