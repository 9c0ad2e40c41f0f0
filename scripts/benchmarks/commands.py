"""Each command, tool and generated file, on a store of a usual size and on one of ten times that."""

import contextlib
import json
import random
import subprocess
import sys
import time
from functools import partial
from statistics import median

from benchmarks.rigs import Slotfs, print_table, timed

_SIZES = {"20 notes": 20, "200 notes": 200, "2,000 notes": 2000}
_WORDS = ["the", "staging", "cache", *(f"word{number}" for number in range(5000))]
_WEIGHTS = [1 / (rank + 10) for rank in range(len(_WORDS))]  # Zipf's law.
_COMMANDS = (
    "recall staging cache",
    "context",
    "core",
    "status",
    "log -n 20",
    "log memory.md",
    "diff memory.md",
    "diff --run first",
    "why memory.md:7",
    "why zebra feeder",
    "runs",
    "runs last",
    "inbox",
    "undo --run first --dry-run",
    "sweep --dry-run",
    "init",
    "log",
    "diff",
    "tidy",
    "run -- true",
)
_TOOLS = {
    "file_list": {"slot": "memory", "recursive": True},
    "file_read": {"slot": "memory", "path": "core.md"},
    "file_search": {"slot": "memory", "pattern": "7"},
    "file_grep": {"slot": "memory", "pattern": "zebra", "recursive": True},
    "file_create": {"slot": "memory", "path": "tool.md", "content": "text", "overwrite": True},
    "recall": {"query": "staging cache"},
    "context": {},
}
_FILES = ("README.md", "context/work.md", "activity/work.md", "missions/work/.slot/status")


def commands(top, rounds):
    columns = {name: _ratios(top / str(size), size, rounds) for name, size in _SIZES.items()}
    rows = [[name, *(column[name] for column in columns.values())] for name in columns["20 notes"]]
    print_table(["python -c pass = 1", *columns], rows)


def _ratios(top, size, rounds):
    with Slotfs(top).mounted() as ours, contextlib.ExitStack() as servers:
        _fill(ours, size)
        talk = _server(ours, servers)
        work = {
            "python": partial(
                subprocess.run, [sys.executable, "-c", "pass"], check=True, capture_output=True
            ),
            "`remember`": lambda: ours.call("remember", f"fact {time.time_ns()}"),
            "`propose`": lambda: ours.call("propose", "--slot", "notes", "Tag first"),
            **{f"`{line}`": partial(ours.call, *line.split()) for line in _COMMANDS},
            "`mcp`, until it has listed its tools": lambda: _server(ours, servers),
            **{
                f"the tool `{name}`": partial(talk, "tools/call", {"name": name, "arguments": arguments})
                for name, arguments in _TOOLS.items()
            },
            **{f"reading `{path}`": (ours.tree / path).read_bytes for path in _FILES},
        }
        samples = [[timed(one) for one in work.values()] for _ in range(rounds)]
    python, *seconds = (median(column) for column in zip(*samples, strict=True))
    return {name: taken / python for name, taken in zip(list(work)[1:], seconds, strict=True)}


def _fill(ours, size):
    ours.call("init")
    chance, memory = random.Random(0), ours.tree / "missions/work"
    for number in range(size):
        (folder := memory / f"topic{number // 20}").mkdir(exist_ok=True)
        lines = (" ".join(chance.choices(_WORDS, _WEIGHTS, k=10)) for _ in range(20))
        (folder / f"note{number}.md").write_text(f"# Note {number}\n\n" + "\n".join(lines) + "\n")
    (memory / "core.md").write_text("The core\n")
    ours.call("run", "--id", "first", "--", ours.command, "remember", "The zebra feeder jams")
    ours.call("recall", "zebra")  # Waits for the index.


def _server(ours, servers):
    """Start an MCP server, and talk to it as an agent program does until it has listed its tools."""
    server = ours.spawn("mcp", stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    servers.enter_context(server)

    def talk(method, params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(message), file=server.stdin, flush=True)
        result = json.loads(server.stdout.readline())["result"]
        assert not result.get("isError"), result

    talk("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}})
    talk("tools/list", {})
    return talk
