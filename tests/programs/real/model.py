"""A scripted model behind the APIs of Anthropic, OpenAI and Google. Usage: model.py FOLDER

It makes the calls that FOLDER/script.json lists, one a turn, and adds each request to FOLDER/requests.jsonl.
A call is ["shell", COMMAND], ["edit", PATH, TEXT], ["mcp", SERVER, TOOL, ARGUMENTS],
or ["tool", NAME, ARGUMENTS] for any other tool. After them, and for a null, it gives the script's answer.
For ["error", STATUS, MESSAGE] the request fails.
A subagent makes the calls under `errand`, and its requests go to FOLDER/errands.jsonl.
Those for a title, a summary or a choice of notes go to FOLDER/asides.jsonl.
"""

import contextlib
import json
import shutil
import subprocess
import sys
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8111
ANSWER = "All done."
ASIDE = "Said aside."
"""The answer to a subagent, and to a request for a title or a summary."""
ERRAND = "Run an errand"
"""The prompt by which a subagent is known."""
SAVING = "You are now acting as the managed memory extraction subagent"
"""That of the subagent by which Qwen Code saves its notes after a turn."""
SIDE_QUERY = "respond_in_schema"
"""The one tool of the request by which Qwen Code picks notes for a prompt. It races with the main one."""


def anthropic(call, turn, answer, tokens):
    match call:
        case ["shell", command]:
            name, arguments = "Bash", {"command": command}
        case ["edit", path, text]:
            name, arguments = "Write", {"file_path": path, "content": text}
        case ["mcp", server, tool, arguments]:
            name = f"mcp__{server}__{tool}"
        case ["tool", name, arguments]:
            pass
    if call:
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}
    usage = {"input_tokens": tokens, "output_tokens": 1}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": "m", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def openai(call, turn, answer, tokens):
    item = {"type": "function_call", "call_id": f"call_{turn}", "name": "exec_command"}
    match call:
        case ["shell", command]:
            item["arguments"] = json.dumps({"cmd": command})
        case ["edit", path, text]:
            added = "".join(f"+{line}\n" for line in text.splitlines())
            patch = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"
            item["arguments"] = json.dumps({"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"})
        case ["mcp", server, tool, arguments]:
            item |= {"namespace": f"mcp__{server}", "name": tool, "arguments": json.dumps(arguments)}
        case ["tool", name, arguments]:
            namespace, _, name = name.rpartition(".")
            item |= {"namespace": namespace or None, "name": name, "arguments": json.dumps(arguments)}
        case None:
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": answer}],
            }
    usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
    return [
        {"type": "response.created", "response": {"id": f"resp_{turn}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{turn}", "usage": usage}},
    ]


def google(call, turn, answer, tokens):
    match call:
        case ["shell", command]:
            name, arguments = "run_shell_command", {"command": command}
        case ["edit", path, text]:
            name, arguments = "write_file", {"file_path": path, "content": text}
        case ["mcp", server, tool, arguments]:
            name = f"mcp_{server}_{tool}"
        case ["tool", name, arguments]:
            pass
    part = {"functionCall": {"name": name, "args": arguments}} if call else {"text": answer}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": {"promptTokenCount": tokens}}]


def chat(call, turn, answer, tokens, *, program):
    """OpenAI's chat completions, which opencode, Copilot CLI and Qwen Code speak."""
    is_opencode = program == "opencode"
    match call:
        case ["shell", command] if program == "qwen":
            name, arguments = "run_shell_command", {"command": command}
        case ["edit", path, text] if program == "qwen":
            name, arguments = "write_file", {"file_path": path, "content": text}
        case ["mcp", server, tool, arguments] if program == "qwen":
            name = f"mcp__{server}__{tool}"
        case ["shell", command]:
            name, arguments = "bash", {"command": command, "description": "A step"}
        case ["edit", path, text] if is_opencode:
            name, arguments = "write", {"filePath": path, "content": text}
        case ["edit", path, text]:
            name, arguments = "create", {"path": path, "file_text": text}
        case ["mcp", server, tool, arguments]:
            name = f"{server}{'_' if is_opencode else '-'}{tool}"
        case ["tool", name, arguments]:
            pass
    delta = {"role": "assistant", "content": None if call else answer}
    if call:
        function = {"name": name, "arguments": json.dumps(arguments)}
        delta["tool_calls"] = [{"index": 0, "id": f"call_{turn}", "type": "function", "function": function}]
    chunk = {"id": f"chat_{turn}", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    ending = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    if program == "qwen" and answer == ASIDE:  # Or it finds that a summary has saved nothing.
        tokens = 150_000
    usage = {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}
    return [
        chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        chunk | {"choices": [ending], "usage": usage},
    ]


def results_in(value):
    """What the tools have answered so far, in any of the formats."""
    if isinstance(value, dict):
        kind = value.get("type") or value.get("role")
        if kind in ("tool_result", "function_call_output", "tool") or "functionResponse" in value:
            return [json.dumps(value, ensure_ascii=False)]
        value = list(value.values())
    return [result for part in value for result in results_in(part)] if isinstance(value, list) else []


def is_errand_in(value):
    """Whether it is a subagent's request: the errand is in it, but not in a call or its result."""
    if isinstance(value, dict):
        kind = value.get("role") or value.get("type")
        is_call = kind in ("assistant", "model", "function_call", "tool") or bool(
            results_in(value.get("content"))
        )
        return not is_call and "functionResponse" not in value and any(map(is_errand_in, value.values()))
    return any(map(is_errand_in, value)) if isinstance(value, list) else ERRAND in str(value)


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        folder, request = Path(sys.argv[1]), json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        apis = {
            "/messages": anthropic,
            "/responses": openai,
            ":streamGenerateContent": google,
            ":generateContent": google,
            "/chat/completions": partial(chat, program=path.split("/")[1]),
        }
        api = next((api for end, api in apis.items() if path.endswith(end)), None)
        if api is None:
            self.send_error(404)
            return
        turn, script = len(results_in(request)), json.loads((folder / "script.json").read_text())
        has_tools = request.get("tools") and SIDE_QUERY not in str(request["tools"])
        is_errand = has_tools and (is_errand_in(request) or SAVING in str(request))
        is_main = has_tools and not is_errand
        tokens = script["tokens"] if is_main and not (folder / "requests.jsonl").stat().st_size else 1
        with open(
            folder / f"{'requests' if is_main else 'errands' if is_errand else 'asides'}.jsonl", "a"
        ) as log:
            print(json.dumps(request), file=log)
        calls = script["calls"] if is_main else script["errand"] if is_errand else []
        call = calls[turn] if turn < len(calls) else None
        if call and call[0] == "error":
            self.fail(*call[1:])
            return
        events = api(call, turn, script["answer"] if is_main else ASIDE, tokens)
        is_stream = not path.endswith(":generateContent")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        for event in events:
            kind = f"event: {event['type']}\n" if "type" in event else ""
            text = f"{kind}data: {json.dumps(event)}\n\n" if is_stream else json.dumps(event)
            self.wfile.write(text.encode())

    def fail(self, status, message):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Should-Retry", "false")
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"code": status, "message": message}}).encode())

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A program may end without waiting for a subagent.
            super().handle()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    subprocess.run([shutil.which("ip", path="/bin:/sbin"), "link", "set", "lo", "up"], check=True)
    with ThreadingHTTPServer(("127.0.0.1", PORT), Model) as server:
        print("ready", flush=True)
        server.serve_forever()
