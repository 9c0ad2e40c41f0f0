"""File work, against the installed command of another release."""

import contextlib
import shutil
import subprocess
import time
from collections import defaultdict
from functools import partial
from statistics import geometric_mean, median, quantiles

from benchmarks.files import PIPES, PROGRAM, SMALL_STEPS, work_in
from benchmarks.rigs import Slotfs, print_table, timed
from benchmarks.workloads import STEPS, Job

_CPU_CLOCK = 2  # Linux's CPUCLOCK_SCHED: with a process id, all of its threads' time, in nanoseconds.


def _cost(mount, work):
    """Seconds on the clock, and of the daemon's CPU."""
    clock = ~mount.daemon.pid << 3 | _CPU_CLOCK
    before = time.clock_gettime(clock)
    return timed(work), time.clock_gettime(clock) - before


def _spread(ratios):
    low, middle, high = quantiles(ratios * 2, n=4)
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def _compare(mounts, place, workers, rounds):
    """Returns a column. Each step is timed on both mounts in a row, and the two take turns to go first."""
    clock, cpu = defaultdict(list), defaultdict(list)
    for number in range(rounds):
        jobs = {mount: Job(place(mount)) for mount in mounts}
        for step in [*STEPS, "eight"]:
            costs = {}
            for mount in reversed(mounts) if number % 2 else mounts:
                eight = partial(work_in, place(mount), workers, 125, SMALL_STEPS)
                costs[mount] = _cost(mount, eight if step == "eight" else getattr(jobs[mount], step))
            ours, theirs = map(costs.get, mounts)
            clock[step].append(ours[0] / theirs[0])
            cpu[step].append((ours[1], theirs[1]))
        for job in jobs.values():
            shutil.rmtree(job.top)

    def cpu_ratios(steps):
        sums = (
            [sum(side) for side in zip(*one, strict=True)] for one in zip(*map(cpu.get, steps), strict=True)
        )
        return [ours / theirs for ours, theirs in sums]

    return {
        **{step: median(clock[step]) for step in STEPS},
        "one caller: geometric mean": _spread(
            [*map(geometric_mean, zip(*map(clock.get, STEPS), strict=True))]
        ),
        "one caller: the daemon's CPU": _spread(cpu_ratios(STEPS)),
        "eight callers": _spread(clock["eight"]),
        "eight callers: the daemon's CPU": _spread(cpu_ratios(["eight"])),
    }


def release(top, rounds, command):
    with contextlib.ExitStack() as stack:
        mounts = [Slotfs(top / "ours"), Slotfs(top / "theirs", command)]
        for mount in mounts:
            stack.enter_context(mount.mounted())
            (mount.scratchpads / "host").mkdir()
        workers = [stack.enter_context(subprocess.Popen(PROGRAM, text=True, **PIPES)) for _ in range(8)]
        scratchpad = _compare(mounts, lambda mount: mount.scratchpads / "host", workers, rounds)
        memory = _compare(mounts, lambda mount: mount.memory, workers, rounds)
    print_table(
        ["time, the other release = 1 (quartiles)", "scratchpad", "memory"],
        [[row, scratchpad[row], memory[row]] for row in scratchpad],
    )
