"""What it costs to outlive the daemon, and whether one slot's history holds up another."""

import os
import subprocess
import threading
import time
from statistics import median, quantiles

from benchmarks.rigs import Slotfs, daemon_pid, fill, print_table, timed
from benchmarks.workloads import Job, put


def _samples_during(work, probe):
    samples, worker = [], threading.Thread(target=work)
    worker.start()
    while worker.is_alive() or not samples:
        samples.append(timed(probe))
        time.sleep(0.001)
    return samples


def restart(top, rounds):
    ours, pauses = Slotfs(top / "pauses"), {"a fresh `mount`": [], "`restart`": [], "a crash": []}

    def crash():
        os.kill(daemon_pid(ours.store), 9)
        ours.status()

    for _ in range(rounds):
        with ours.mounted():
            Job(ours.memory).create()
            pauses["a fresh `mount`"].append(ours.mount_seconds)
            for name, work in (("`restart`", lambda: ours.call("restart")), ("a crash", crash)):
                pauses[name].append(max(_samples_during(work, lambda: os.statvfs(ours.tree))))
    rows = [[name, median(seconds) * 1000] for name, seconds in pauses.items()]
    print_table(["pause", "ms", "a fresh `mount` = 1"], [[*row, row[1] / rows[0][1]] for row in rows])


def stalls(top, rounds):
    ours = Slotfs(top)
    ours.store.mkdir(0o700)
    fill(ours.store / "memories/shared/notes/many0", 20_000)
    for number in range(30_000):
        (ours.config / f"d{number // 100}/{number}").mkdir(parents=True)

    def move():
        (old,) = ours.memory.glob("many*")
        subprocess.run(["mv", old, ours.memory / f"many{time.time_ns()}"], check=True)

    def redact():
        command = ours.spawn(
            "redact",
            "--text",
            "-",
            "--yes",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output, _ = command.communicate("a secret")
        assert command.returncode == 0, output

    loads = {
        "nothing": lambda: time.sleep(3),
        "moving 20,000 files": move,
        "`log` at over 100,000 versions": lambda: ours.call("log", "shared/notes"),
        "`redact` with 300 MB of history": redact,
        "`run` with 30,000 folders beside the config": lambda: ours.call("run", "--", "true"),
    }
    samples, probed = {name: [] for name in loads}, ours.tree / "missions/default/probed"
    with ours.mounted():
        for _ in range(30):
            put(ours.memory / "large", os.urandom(10 << 20))
        move(), move()
        for _ in range(max(rounds // 3, 1)):
            put(ours.memory / "secret", b"a secret")
            for name, load in loads.items():
                time.sleep(12)  # For what the last one has left to do.
                samples[name] += _samples_during(load, lambda: put(probed, b"%d" % time.time_ns()))
    worst = {name: quantiles(seconds, n=100)[-1] for name, seconds in samples.items()}
    print_table(
        ["a write in another memory during", "99th percentile, ms", "idle = 1", "longest, ms"],
        [
            [name, worst[name] * 1000, worst[name] / worst["nothing"], max(samples[name]) * 1000]
            for name in loads
        ],
    )
