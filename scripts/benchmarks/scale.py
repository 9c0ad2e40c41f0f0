"""Whether a store ten times as large is any slower, with a daemon that may open only 1,024 files."""

import contextlib
import os
import random
import subprocess
from pathlib import Path
from statistics import median

from benchmarks.rigs import Slotfs, fill, print_table, timed
from benchmarks.workloads import put

_FEW_DESCRIPTORS = ("prlimit", "--nofile=1024")
_OPERATIONS = 500


def _with_files(top, count):
    ours = Slotfs(top)
    ours.store.mkdir(0o700)
    paths = [ours.memory / path for path in fill(ours.store / "memories/shared/notes", count)]
    return ours, paths


def _with_scratchpads(top, count):
    ours = Slotfs(top)
    for number in range(count):
        (ours.plant_scratchpad(f"r{number}") / "f").write_bytes(b"x")
    return ours, [ours.scratchpads / f"r{number}/f" for number in range(count)]


def _operate(paths):
    for path in paths:
        assert path.read_bytes() == b"x"
        put(f"{path}.tmp", b"x")
        os.replace(f"{path}.tmp", path)


def scale(top, rounds):
    rows, chance = [], random.Random(0)
    for what, build, count in (("files", _with_files, 10_000), ("scratchpads", _with_scratchpads, 1000)):
        pair = [build(top / f"{what}{size}", size) for size in (count, 10 * count)]
        os.sync()
        mounting, working = ([], []), ([], [])
        for _ in range(rounds):
            for at, (ours, paths) in enumerate(pair):
                with ours.mounted(_FEW_DESCRIPTORS):
                    ours.call("sweep")  # Returns once the sweep at the start is over.
                    mounting[at].append(ours.mount_seconds)
                    working[at].append(
                        timed(lambda paths=paths: _operate(chance.sample(paths, _OPERATIONS))) / _OPERATIONS
                    )
        for measure, samples in (("mount", mounting), ("read and save", working)):
            small, large = map(median, samples)
            rows.append(
                [f"{measure}, {count:,} and {10 * count:,} {what}", small * 1000, large * 1000, large / small]
            )
        if what == "files":
            inodes = _inodes(pair[1][0])
    print_table(["", "small, ms", "large, ms", "ratio"], rows)
    print_table(
        [
            "100,000 files indexed, MB",
            "inodes known after `find`",
            "bytes for each",
            "known after the kernel drops its caches",
        ],
        [inodes],
    )


def _inodes(ours):
    with ours.mounted(_FEW_DESCRIPTORS):
        while ours.daemon.cpu_percent(6) > 1:  # Indexing begins after 5 s.
            pass
        before = ours.daemon.memory_info().rss
        subprocess.run(["find", ours.memory, "-type", "f", "-size", "+1"], check=True)
        growth = ours.daemon.memory_info().rss - before
        known, left = ours.status()["inodes"], "needs root"
        with contextlib.suppress(PermissionError):
            Path("/proc/sys/vm/drop_caches").write_text("2")
            ours.status()
            left = ours.status()["inodes"]
    return [before / 1e6, known, growth // known, left]
