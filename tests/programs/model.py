"""A scripted model behind the APIs of Anthropic, OpenAI and Google. Usage: model.py FOLDER

It makes the calls that FOLDER/script.json lists, one a turn, and adds each request to FOLDER/requests.jsonl.
A call is ["shell", COMMAND], ["edit", PATH, TEXT], or ["mcp", SERVER, TOOL, ARGUMENTS].
"""

import json
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8111
ANSWER = "All done."


def anthropic(call, turn):
    match call:
        case ["shell", command]:
            name, arguments = "Bash", {"command": command}
        case ["edit", path, text]:
            name, arguments = "Write", {"file_path": path, "content": text}
        case ["mcp", server, tool, arguments]:
            name = f"mcp__{server}__{tool}"
    if call:
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": ANSWER}
    usage = {"input_tokens": 1, "output_tokens": 1}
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


def openai(call, turn):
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
        case None:
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": ANSWER}],
            }
    return [
        {"type": "response.created", "response": {"id": f"resp_{turn}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{turn}"}},
    ]


def google(call, turn):
    match call:
        case ["shell", command]:
            name, arguments = "run_shell_command", {"command": command}
        case ["edit", path, text]:
            name, arguments = "write_file", {"file_path": path, "content": text}
        case ["mcp", server, tool, arguments]:
            name = f"mcp_{server}_{tool}"
    part = {"functionCall": {"name": name, "args": arguments}} if call else {"text": ANSWER}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def results_in(value):
    """What the tools have answered so far, in any of the three formats."""
    if isinstance(value, dict):
        if value.get("type") in ("tool_result", "function_call_output") or "functionResponse" in value:
            return [json.dumps(value, ensure_ascii=False)]
        value = list(value.values())
    return [result for part in value for result in results_in(part)] if isinstance(value, list) else []


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        folder, request = Path(sys.argv[1]), json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        apis = {"/messages": anthropic, "/responses": openai, ":streamGenerateContent": google}
        api = next((api for end, api in apis.items() if path.endswith(end)), None)
        if api is None:
            self.send_error(404)
            return
        turn, script = len(results_in(request)), json.loads((folder / "script.json").read_text())
        is_main = bool(request.get("tools"))  # Others ask for a title, or the like.
        if is_main:
            with open(folder / "requests.jsonl", "a") as log:
                print(json.dumps(request), file=log)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(script[turn] if is_main and turn < len(script) else None, turn):
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    subprocess.run([shutil.which("ip", path="/bin:/sbin"), "link", "set", "lo", "up"], check=True)
    with ThreadingHTTPServer(("127.0.0.1", PORT), Model) as server:
        print("ready", flush=True)
        server.serve_forever()
