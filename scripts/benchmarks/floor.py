"""How fast a scratchpad would be if slotfs's handlers took no time at all."""

import os
from statistics import median

from benchmarks.rigs import Slotfs, peers, print_table, timed
from benchmarks.workloads import Job

_STEPS = ("create", "read", "grep", "append", "save", "git", "status", "find", "remove")
# Each `statfs` writes down the time spent in handlers so far.
_STOPWATCH = """
import pathlib, time
from fsmount.fuse import base
guard, seconds = base.handler, [0.0]
def handler(method):
    guarded = guard(method)
    async def timed(*arguments):
        if method.__name__ == "statfs":
            pathlib.Path({record!r}).write_text(str(seconds[0]))
        start = time.perf_counter()
        try:
            return await guarded(*arguments)
        finally:
            seconds[0] += time.perf_counter() - start
    return timed
base.handler = handler
"""


def floor(top, rounds):
    record, samples = top / "seconds", {step: [] for step in _STEPS}
    ours = Slotfs(top / "slotfs").patch(_STOPWATCH.format(record=str(record)))

    def in_handlers():
        os.statvfs(ours.tree)
        return float(record.read_text())

    with peers(top) as folders, ours.mounted():
        (ours.scratchpads / "host").mkdir()
        for _ in range(rounds):
            os.sync()
            peer, job = Job(folders["bindfs"]), Job(ours.scratchpads / "host")
            for step in _STEPS:
                unit, before = timed(getattr(peer, step)), in_handlers()
                total = timed(getattr(job, step))
                samples[step].append((total / unit, (total - in_handlers() + before) / unit))
    print_table(
        ["a scratchpad, bindfs = 1", *_STEPS],
        [
            [name, *(median(sample[at] for sample in samples[step]) for step in _STEPS)]
            for at, name in enumerate(("in all", "outside the handlers"))
        ],
    )
