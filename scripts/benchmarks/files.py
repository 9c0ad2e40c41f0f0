"""File work, by one caller and by eight."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.rigs import PEERS, Slotfs, peers, print_table, timed
from benchmarks.workloads import STEPS, Job

PROGRAM = [sys.executable, "-c", Path(__file__).with_name("workloads.py").read_text()]
SMALL_STEPS = [step for step in STEPS if not step.startswith("big")]
_PAUSE_SECONDS = 3
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


@contextlib.contextmanager
def _targets(top, callers):
    """By name: a folder, and the processes that work in it."""
    with contextlib.ExitStack() as stack:
        mounts = stack.enter_context(peers(top))
        ours = stack.enter_context(Slotfs(top / "slotfs").mounted())
        (ours.scratchpads / "host").mkdir()

        def in_run(*flags):
            return ours.spawn("run", *flags, "--", *PROGRAM, **PIPES, stderr=subprocess.DEVNULL)

        host = [stack.enter_context(subprocess.Popen(PROGRAM, text=True, **PIPES)) for _ in range(callers)]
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


def work_in(folder, workers, notes, steps):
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
            samples[name] += work_in(folder, workers, 1000, STEPS)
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
    with _targets(top, 8) as targets:
        samples = {name: [] for name in targets}
        for name, folder, workers in _in_turns(targets, rounds):
            samples[name].append(
                timed(lambda folder=folder, workers=workers: work_in(folder, workers, 250, SMALL_STEPS))
            )
    best = min(median(samples[name]) for name in PEERS)
    print_table(
        ["8 callers at once", "total, s", "best C peer = 1"],
        [[name, median(seconds), median(seconds) / best] for name, seconds in samples.items()],
    )


def _committed_notes(folder):
    job = Job(folder)
    job.create()
    time.sleep(1.1)  # Or git would doubt its index, and read every note each time.
    job.git()
    return job


def paused(top, rounds):
    """An agent thinks between commands."""
    with peers(top) as folders, Slotfs(top / "slotfs").mounted() as ours:
        (ours.scratchpads / "host").mkdir()
        folders |= {"scratchpad": ours.scratchpads / "host", "memory": ours.memory}
        jobs = {name: (_committed_notes(folder),) for name, folder in folders.items()}
        time.sleep(10)  # For the index and the disk.
        rows = []
        for step in ("status", "grep", "find"):
            samples = {name: [] for name in jobs}
            for number, (name, job) in enumerate(_in_turns(jobs, rounds)):
                time.sleep(0 if number % len(jobs) else _PAUSE_SECONDS)
                samples[name].append(timed(getattr(job, step)))
            best = min(median(samples[name]) for name in PEERS)
            rows.append([step, best * 1000, *(median(seconds) / best for seconds in samples.values())])
    print_table(["after a pause, best C peer = 1", "best, ms", *jobs], rows)


def _traced(pid, log, work):
    """The daemon's requests, and its system calls other than those that wait."""
    command = ["strace", "-fy", "-s0", "-e", "trace=!poll,epoll_wait,futex", "-o", log, "-p", str(pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as strace:
        strace.stderr.readline()
        work()
        time.sleep(0.3)  # For what it puts off.
        strace.send_signal(signal.SIGINT)
        strace.stderr.read()
    calls = re.findall(r"^\d+ +(\w+)\((\d+</dev/fuse)?", log.read_text(errors="replace"), re.M)
    return sum(name == "read" and bool(device) for name, device in calls), len(calls)


def counts(top, rounds):
    """Unlike times, these hold on a noisy machine."""
    rows = {step: [step] for step in ("create", "read", "append", "save", "git", "status", "remove")}
    with Slotfs(top).mounted() as ours:
        (ours.scratchpads / "host").mkdir()
        for job in (Job(ours.scratchpads / "host"), Job(ours.memory)):
            for step, row in rows.items():
                time.sleep(_PAUSE_SECONDS if step == "status" else 1.1 if step == "git" else 0)
                row += _traced(ours.daemon.pid, top / "trace", getattr(job, step))
    print_table(["", "scratchpad: requests", "calls", "memory: requests", "calls"], rows.values())
