"""File work, by one caller and by eight."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.rigs import PEERS, Slotfs, peers, print_table, timed
from benchmarks.workloads import STEPS

_PROGRAM = [sys.executable, "-c", Path(__file__).with_name("workloads.py").read_text()]
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


@contextlib.contextmanager
def _targets(top, callers):
    """By name: a folder, and the processes that work in it."""
    with contextlib.ExitStack() as stack:
        mounts = stack.enter_context(peers(top))
        ours = stack.enter_context(Slotfs(top / "slotfs").mounted())
        (ours.scratchpads / "host").mkdir()

        def in_run(*flags):
            return ours.spawn("run", *flags, "--", *_PROGRAM, **_PIPES, stderr=subprocess.DEVNULL)

        host = [stack.enter_context(subprocess.Popen(_PROGRAM, text=True, **_PIPES)) for _ in range(callers)]
        run = [stack.enter_context(in_run()) for _ in range(callers)]
        direct = [stack.enter_context(in_run("--direct-scratch")) for _ in range(callers)]
        yield {
            "disk": (top, host),
            **{name: (folder, host) for name, folder in mounts.items()},
            "scratchpad": (ours.scratchpads / "host", host),
            "scratchpad in a run": ("/slots/scratchpad", run),
            "memory": (ours.memory, host),
            "memory in a run": ("/slots/notes", run),
            "--direct-scratch": ("/slots/scratchpad", direct),
        }


def _work(folder, workers, notes, steps):
    for worker in workers:
        print(json.dumps([str(folder), notes, steps]), file=worker.stdin, flush=True)
    return [json.loads(worker.stdout.readline()) for worker in workers]


def _in_turns(targets, rounds):
    """The order rotates, and nobody inherits another's dirty pages."""
    names = list(targets)
    for number in range(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            os.sync()
            yield name, *targets[name]


def workloads(top, rounds):
    with _targets(top, 1) as targets:
        samples = {name: [] for name in targets}
        for name, folder, workers in _in_turns(targets, rounds):
            samples[name] += _work(folder, workers, 1000, STEPS)
    seconds = {
        name: {step: median(one[step] for one in all_) for step in STEPS} for name, all_ in samples.items()
    }
    ratios = {name: [row[step] / seconds["bindfs"][step] for step in STEPS] for name, row in seconds.items()}
    means = {name: geometric_mean(row) for name, row in ratios.items()}
    best = min(means[name] for name in PEERS)
    print_table(
        ["time, bindfs = 1", "bindfs, ms", *ratios],
        [
            *(
                [step, round(seconds["bindfs"][step] * 1000), *(row[at] for row in ratios.values())]
                for at, step in enumerate(STEPS)
            ),
            ["geometric mean", "", *means.values()],
            ["the same, best C peer = 1", "", *(mean / best for mean in means.values())],
        ],
    )


def parallel(top, rounds):
    steps = [step for step in STEPS if not step.startswith("big")]
    with _targets(top, 8) as targets:
        samples = {name: [] for name in targets}
        for name, folder, workers in _in_turns(targets, rounds):
            samples[name].append(
                timed(lambda folder=folder, workers=workers: _work(folder, workers, 250, steps))
            )
    best = min(median(samples[name]) for name in PEERS)
    print_table(
        ["8 callers at once", "total, s", "best C peer = 1"],
        [[name, median(seconds), median(seconds) / best] for name, seconds in samples.items()],
    )
