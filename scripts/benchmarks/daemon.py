"""What the daemon and the commands cost when there is little to do, and how it answers when there is much."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import quantiles

from benchmarks.rigs import Slotfs, fill, print_table, timed

_PAUSE_SECONDS = 0.001


def probe(paths, busy):
    """Seconds for the first `stat` of one file after another, for as long as `busy` runs."""
    samples = []
    with busy:
        if busy.stdout:
            busy.stdout.readline()
        while busy.poll() is None:
            samples.append(timed(lambda: os.stat(next(paths))))
            time.sleep(_PAUSE_SECONDS)
    assert busy.returncode == 0
    return samples


def latency(top, rounds):
    ours = Slotfs(top)
    probed = fill(ours.plant_scratchpad("probed"), 60_000)
    paths = (f"{ours.scratchpads}/probed/{path}" for _ in range(1000) for path in probed)

    def script(code):
        return subprocess.Popen(
            [sys.executable, "-uc", f"import os\n{code}"], cwd=ours.memory, stdout=subprocess.PIPE
        )

    def sweep():
        fill(ours.plant_scratchpad(f"old{time.time_ns()}", "2020-01-01T00:00:00Z"), 100_000)
        os.sync()
        return ours.spawn("sweep", stdout=subprocess.DEVNULL)

    def history_copy():
        for number in range(10):
            (ours.store / f"memories/shared/notes/{number}").write_bytes(os.urandom(16 << 20))
        os.sync()
        return script("print()\nfor n in range(10): os.unlink(str(n))")

    def big_fsync():
        with open(ours.store / "memories/shared/notes/big", "wb") as file:
            file.writelines([os.urandom(1 << 20)] * 512)
        return script("file = open('big'); print(); os.fsync(file)")

    loads = {
        "nothing": lambda: script("print(); import time; time.sleep(2)"),
        "a sweep of 100,000 files": sweep,
        "an fsync of 512 MiB": big_fsync,
        "history copying 160 MiB": history_copy,
    }
    samples = {name: [] for name in loads}
    with ours.mounted():
        for number in range(rounds):
            for name, load in loads.items():
                if load is sweep and number % 3:
                    continue  # It is slow to set up, and gives many samples.
                samples[name] += probe(paths, load())
                (ours.memory / "big").unlink(missing_ok=True)
                time.sleep(2)  # For history to reach the disk.
    worst = {name: quantiles(seconds, n=100)[-1] for name, seconds in samples.items()}
    print_table(
        ["uncached stat during", "samples", "99th percentile, ms", "idle = 1"],
        [[name, len(samples[name]), worst[name] * 1000, worst[name] / worst["nothing"]] for name in loads],
    )


def idle(top, rounds):
    def busy_seconds():
        threads = (f"/proc/{ours.daemon.pid}/task/{thread.id}/schedstat" for thread in ours.daemon.threads())
        return sum(int(Path(path).read_text().split()[0]) for path in threads) / 1e9

    rows = []
    for name, parent, count in (
        ("the starter config", "", 0),
        ("10,000 watched folders", "store/memories/shared/notes", 10_000),
        ("30,000 folders beside the config", "config", 30_000),
    ):
        ours = Slotfs(top / str(len(rows)))
        ours.store.mkdir(0o700)
        for number in range(count):
            (ours.store.parent / parent / f"d{number // 100}/{number}").mkdir(parents=True)
        with ours.mounted():
            ours.call("run", "--", "slotfs", "remember", "a fact")
            time.sleep(25)  # For the background work and its threads to end.
            before, seconds = busy_seconds(), 4 * rounds
            time.sleep(seconds)
            share = (busy_seconds() - before) / seconds
            resident = (process.memory_info().rss / 1e6 for process in (ours.daemon, ours.daemon.parent()))
            rows.append([name, f"{share * 100:.3f}", *resident])
    print_table(["idle with", "% of a core", "the daemon, MB", "the keeper, MB"], rows)
