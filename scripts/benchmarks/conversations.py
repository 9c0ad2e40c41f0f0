"""`slotfs import` beside Python's own parser on the same transcripts, and its memory on huge ones."""

import contextlib
import json
import os
import random
import shutil
import subprocess
import sys
import time
import uuid
from itertools import accumulate
from statistics import median

from benchmarks.rigs import SLOTFS, print_table, timed
from policy.units import show_time
from tests.conversations.homes import RECORDED
from tests.support.site import Site

_PARSE = """
import glob, json, sys
for path in glob.glob(sys.argv[1] + "/*.jsonl"):
    for line in open(path, "rb"):
        json.loads(line)
"""
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Talk:
    """Claude Code's recorded records, filled with made-up words that are as unevenly common as real ones."""

    def __init__(self, folder):
        self._folder, self._chance = str(folder), random.Random(0)
        letters = "etaoinshrdlucmfwyp"
        words = ["".join(self._chance.choices(letters, k=self._chance.randint(2, 8))) for _ in range(50_000)]
        weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
        lines = (self._chance.choices(words, cum_weights=weights, k=12) for _ in range(200_000))
        self.lines = [" ".join(line) for line in lines]
        source = max(RECORDED.glob("claude/*/projects/*/*.jsonl"), key=lambda path: path.stat().st_size)
        records = [one for one in map(json.loads, source.read_text().splitlines()) if "message" in one]
        self._prompt, self._call, self._result = records[:3]

    def _text(self, most_lines):
        return "\n".join(self._chance.choices(self.lines, k=self._chance.randint(1, most_lines)))

    def _record(self, model, content, **fields):
        own = {"uuid": str(uuid.UUID(int=self._chance.getrandbits(128))), "cwd": self._folder}
        own |= {"timestamp": show_time(time.time()), "message": model["message"] | {"content": content}}
        return json.dumps(model | own | fields, separators=(",", ":")) + "\n"

    def turn(self, calls):
        yield self._record(self._prompt, self._text(5))
        for number in range(calls):
            call = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash"}
            yield self._record(self._call, [call | {"input": {"command": self._text(2)}}])
            output = self._text(80)
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
            yield self._record(self._result, [result], toolUseResult={"stdout": output})
        yield self._record(self._call, [{"type": "text", "text": self._text(20)}])

    def write(self, transcripts, number, turns=8, calls=6):
        transcripts.mkdir(parents=True, exist_ok=True)
        for _ in range(number):
            with open(transcripts / f"{uuid.uuid4()}.jsonl", "w") as file:
                file.writelines(line for _ in range(turns) for line in self.turn(calls))


def conversations(top, rounds):
    number = int(os.environ.get("CONVERSATIONS", 5000))
    with contextlib.closing(Site(top, seconds=7200)) as site:
        site.mount()
        talk, transcripts = Talk(site.work), site.root / ".claude/projects/work"

        def start_anew():
            for folder in ("conversations", ".slotfs/conversations"):
                shutil.rmtree(site.store / folder, ignore_errors=True)

        def seconds(*command):
            return timed(lambda: site.call(command, timeout=None))

        rows = []
        for label, calls in (("with tool calls", 6), ("talk alone", 0)):
            talk.write(transcripts, number, calls=calls)
            samples = []
            for _ in range(rounds):
                start_anew()
                parse = seconds(sys.executable, "-c", _PARSE, transcripts)
                samples.append((parse, seconds(SLOTFS, "import"), seconds(SLOTFS, "import")))
                assert len(os.listdir(site.store / "conversations/default")) == number
            parse, first, repeat = map(median, zip(*samples, strict=True))
            size = sum(path.stat().st_size for path in transcripts.iterdir()) // 10**6
            rows.append([f"{number} {label}, {size} MB", parse, first / parse, f"{repeat / parse:.3f}"])
            shutil.rmtree(transcripts)
        print_table(["conversations", "json.loads, s", "import, json.loads = 1", "a repeat"], rows)

        rows = []
        for label, turns, calls in (("with tool calls", 11_500, 6), ("talk alone", 250_000, 0)):
            talk.write(transcripts, 1, turns, calls)
            start_anew()
            peak = subprocess.check_output(
                [sys.executable, "-c", _PEAK, SLOTFS, "import"], cwd=site.work, env=site.env
            )
            rows.append(
                [label, next(transcripts.iterdir()).stat().st_size // 10**6, int(peak) * 1024 // 10**6]
            )
            shutil.rmtree(transcripts)
        print_table(["one transcript", "MB", "peak RAM, MB"], rows)
