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
_WITH_BATCHES = "2025-03-26"
_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_INTERNAL_ERROR, _UNSUPPORTED_VERSION = -32603, -32022


class _ProtocolError(Exception):
    """With a code, a message and perhaps data."""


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
        server.take(line)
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
        self._version: object = None
        self._wanted: set[object] = set()
        """The ids of the requests that have been neither answered nor cancelled."""

    def take(self, line: bytes) -> None:
        try:
            parsed = json.loads(line)
        except (ValueError, RecursionError):
            self._send(_failure(None, _PARSE_ERROR, "That line is not JSON."))
            return
        is_batch = bool(parsed) and isinstance(parsed, list) and self._version == _WITH_BATCHES
        messages = parsed if is_batch else [parsed]
        for message in messages:
            match message:
                case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as number}}:
                    self._wanted.discard(number)
                case {"id": str() | int() as number, "method": _}:
                    self._wanted.add(number)
        if isinstance(parsed, dict) and parsed.get("method") == "initialize":  # What follows depends on it.
            self._answer(messages, is_batch)
        else:  # So that a slow call holds up no other.
            threading.Thread(target=self._answer, args=(messages, is_batch)).start()

    def _answer(self, messages: "list[Any]", is_batch: bool) -> None:
        if replies := list(filter(None, map(self._reply, messages))):
            self._send(replies if is_batch else replies[0])

    def _send(self, reply: object) -> None:
        with self._writing:
            print(json.dumps(reply, separators=(",", ":")), flush=True)

    def _reply(self, message: object) -> dict[str, object] | None:
        """None for a notification, a reply, and a request that has been cancelled."""
        match message:
            case {"id": str() | int() as number, "method": str(method), **rest}:
                if number not in self._wanted:
                    return None
            case {"id": _, "method": str()}:
                return _failure(None, _INVALID_REQUEST, "A request's id is a string or an integer.")
            case {"method": str()} | {"result": _} | {"error": _}:
                return None
            case _:
                return _failure(None, _INVALID_REQUEST, "A message has to be one JSON-RPC object.")
        reply: dict[str, object]
        try:
            reply = {"jsonrpc": "2.0", "id": number, "result": self._result(method, rest.get("params") or {})}
        except _ProtocolError as error:
            reply = _failure(number, *error.args)
        except Exception as error:  # The client would wait for ever.
            reply = _failure(number, _INTERNAL_ERROR, f"slotfs could not carry out {method}: {error}")
        is_wanted = number in self._wanted
        self._wanted.discard(number)
        return reply if is_wanted else None

    def _result(self, method: str, params: "Any") -> dict[str, object]:
        if not isinstance(params, dict):
            raise _ProtocolError(_INVALID_PARAMS, "`params` has to be an object.")
        meta = params.get("_meta")
        version = meta.get(f"{_META}protocolVersion") if isinstance(meta, dict) else None
        if version not in (None, _STATELESS_VERSION) and method != "initialize":
            data = {"supported": [_STATELESS_VERSION], "requested": version}
            raise _ProtocolError(
                _UNSUPPORTED_VERSION, "This server does not know that protocol version.", data
            )
        about = {"name": "slotfs", "version": VERSION}
        greeting = {"capabilities": {"tools": {}}, "instructions": self._instructions}
        result: dict[str, object]
        match method:
            case "initialize":
                wanted = params.get("protocolVersion")
                self._version = wanted if wanted in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[-1]
                return {"protocolVersion": self._version, "serverInfo": about, **greeting}
            case "server/discover":
                result = {"supportedVersions": [_STATELESS_VERSION], **greeting}
            case "tools/list":
                result = {"tools": list(self._tools.values())}
            case "tools/call":
                result = self._called(params.get("name"), params.get("arguments") or {}, meta)
            case "ping":
                result = {}
            case _:
                raise _ProtocolError(_METHOD_NOT_FOUND, f"This server has only tools, and no `{method}`.")
        if version:
            result |= {"resultType": "complete", "_meta": {f"{_META}serverInfo": about}}
            result |= {} if method in ("tools/call", "ping") else {"ttlMs": 0, "cacheScope": "private"}
        return result

    def _called(self, name: object, arguments: object, meta: object) -> dict[str, object]:
        if not (isinstance(name, str) and name in self._tools):
            raise _ProtocolError(
                _INVALID_PARAMS, f"There is no tool `{name}`. There are: {', '.join(self._tools) or 'none'}."
            )
        if not isinstance(arguments, dict):
            raise _ProtocolError(_INVALID_PARAMS, "`arguments` has to be an object.")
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


def _failure(number: object, code: int, message: str, data: object = None) -> dict[str, object]:
    error = {"code": code, "message": printable(message)} | ({"data": data} if data else {})
    return {"jsonrpc": "2.0", "id": number, "error": error}


def _conversation_in(meta: "Any") -> object:
    """Codex names it. For a subagent, the thread is the subagent's own."""
    match meta:
        case {"x-codex-turn-metadata": {"session_id": str(name)}} | {"threadId": str(name)}:
            return name
    return None
