"""Undoing a run that appended to a large log in many turns with another."""

import subprocess
import sys
from statistics import median

from benchmarks.rigs import Slotfs, print_table, timed

_LINE = "line {} of a log that has grown for months, and is about a hundred bytes long, like most of them\n"
_APPENDER = """
import os, sys
for line in sys.stdin:
    with open("/slots/notes/" + sys.argv[1], "a") as log:
        log.write(os.environ["SLOTFS_RUN"] + " " + line)
    print(flush=True)
"""


def _take_turns(ours, name, turns):
    (ours.memory / name).write_text("".join(map(_LINE.format, range(50_000))))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    runs = [
        ours.spawn(
            "run",
            "--id",
            f"{name}-{who}",
            sys.executable,
            "-c",
            _APPENDER,
            name,
            stderr=subprocess.DEVNULL,
            **pipes,
        )
        for who in ("undone", "kept")
    ]
    for turn in range(turns):
        for run in runs:
            print(turn, file=run.stdin, flush=True)
            run.stdout.readline()
    for run in runs:
        run.communicate()


def undo(top, rounds):
    seconds = {1: [], 20: [], 5000: []}
    with Slotfs(top).mounted() as ours:
        for number in range(max(rounds // 3, 1)):
            for turns, samples in seconds.items():
                name = f"log{turns}-{number}"
                _take_turns(ours, name, turns)
                samples.append(timed(lambda name=name: ours.call("undo", "--run", f"{name}-undone", "--yes")))
                text = (ours.memory / name).read_text()
                assert (text.count("undone"), text.count("kept")) == (0, turns)
    print_table(
        ["undo of turns on a 5 MB log", "s", "one turn = 1"],
        [
            [turns, median(samples), median(samples) / median(seconds[1])]
            for turns, samples in seconds.items()
        ],
    )
