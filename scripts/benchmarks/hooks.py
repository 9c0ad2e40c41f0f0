"""What the hooks cost at a tool call and at a conversation's start, as `setup` installs them."""

import contextlib
import itertools
import json
import random
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from benchmarks.conversations import Talk
from benchmarks.rigs import print_table, timed
from tests.support.site import Site

_NOTES, _CONVERSATIONS = 1000, 1000


def hooks(top, rounds):
    with contextlib.closing(Site(top, seconds=3600)) as site:
        site.mount()
        site.slotfs("setup", "claude", "--yes")
        installed = json.loads((site.root / ".claude/settings.json").read_text())["hooks"]

        def column():
            with ProcessPoolExecutor(1) as program:  # Whatever runs these hooks becomes an agent.
                return program.submit(_figures, installed, site.env, site.work, rounds).result()

        empty, talk, chance = column(), Talk(site.work), random.Random(1)
        for number in range(_NOTES):
            lines = "".join(f"- {line}\n" for line in chance.choices(talk.lines, k=20))
            (site.memory / f"note{number}.md").write_text(lines)
        talk.write(site.root / ".claude/projects/work", _CONVERSATIONS)
        site.slotfs("import", timeout=None)
        site.slotfs("recall", "anything", status=None)  # It waits for the index.
        full = column()
    print_table(
        ["python -c pass = 1", "an empty memory", f"{_NOTES} notes and {_CONVERSATIONS} conversations"],
        [[name, empty[name], full[name]] for name in empty],
    )


def _figures(installed, environment, folder, rounds):
    numbers = itertools.count()

    def run(command, given=""):
        return subprocess.run(command, input=given, text=True, env=environment, capture_output=True).stdout

    def hook(event, **fields):
        given = json.dumps({"session_id": "bench", "cwd": str(folder)} | fields)
        return json.loads(run(["sh", "-c", installed[event][0]["hooks"][0]["command"]], given))

    def read(name):
        arguments, content = {"file_path": f"{folder}/billing/{name}"}, {"content": "x = 1\n" * 2000}
        assert not hook("PostToolUse", tool_name="Read", tool_input=arguments, tool_response=content)

    def command(event, **fields):
        assert not hook(event, tool_name="Bash", tool_input={"command": "make test"}, **fields)

    def ratio(call, times):
        samples = [(timed(call), timed(lambda: run([sys.executable, "-c", "pass"]))) for _ in range(times)]
        ours, unit = map(median, zip(*samples, strict=True))
        return ours / unit

    context = hook("SessionStart", source="compact")["hookSpecificOutput"]["additionalContext"]
    calls = {
        "a command that succeeds": lambda: command("PostToolUse", tool_response={"stdout": "ok\n" * 99}),
        "a file that was read before": lambda: read("tax.py"),
        "a new file": lambda: read(f"ledger{next(numbers)}.py"),
        "a new error": lambda: command("PostToolUseFailure", error=f"fatal: zebra{next(numbers)} is lame"),
    }
    return {name: ratio(call, 20 * rounds) for name, call in calls.items()} | {
        "a conversation's start": ratio(lambda: hook("SessionStart", session_id=f"{next(numbers)}"), rounds),
        "the context, in bytes": len(context.encode()),
    }
