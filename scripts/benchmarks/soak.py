"""Kills of the daemon; then fio and stress-ng on every kind of slot, beside runs, sweeps and reloads."""

import argparse
import contextlib
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from benchmarks.rigs import Slotfs, fill
from tests.support.crashing import kill_under_writers
from tests.support.postgres import Postgres
from tests.support.site import Site

_HANG_SECONDS, _REST_SECONDS = 120, 45
_MOST_GROWTH_MB = 24
_CONFIG = """
memory "notes" {{ description = "Edit {edit}" }}
mission "default" {{
  memories   = [memories.notes]
  scratchpad = true
  memory {{ description = "In a database" }}
}}
backend "missions/default" {{
  type       = "postgres"
  create     = true
  url        = "{url}"
  key_file   = "key"
  cache_size = "4MiB"
}}
policy {{
  sweep_every  = "5s"
  history_keep = "20s"
}}
"""

_STRESSORS = [
    "dentry",
    "dir",
    "flock",
    "hdd",
    "lockf",
    "rename",
    "seek",
    "chmod",
    "utime",
    "fstat",
]
_SCRATCH_STRESSORS = ["link", "symlink", "dirdeep", "open"]  # These need hard or absolute links.


def _call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    # stress-ng gives 7 if its time-out has cut a count short, which says nothing of the files.
    if done.returncode and (command[0], done.returncode) != ("stress-ng", 7):
        raise RuntimeError(f"{' '.join(map(str, command))}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


class Soak:
    def __init__(self, top, url):
        self.ours, self._url = Slotfs(top), url
        self.ours.config.mkdir()
        self.ours.call("keygen", self.ours.config / "key")
        self.reload(0, pause=0)
        self._slots = [self.ours.scratchpads / "soak", self.ours.memory, self.ours.tree / "missions/default"]

    @contextlib.contextmanager
    def _folder(self, number):
        folder = tempfile.mkdtemp(dir=self._slots[number % len(self._slots)])
        yield folder
        shutil.rmtree(folder)

    def fio(self, number):
        engine = ("psync", "mmap")[number % 2]
        job = f"--name=soak --ioengine={engine} --rw=randwrite --bsrange=4k-64k --size=2m --numjobs=2"
        checks = (
            f"--verify=crc32c --verify_fatal=1 --verify_state_save=0 --fallocate=none --randseed={number + 1}"
        )
        with self._folder(number) as folder:
            _call("fio", *job.split(), *checks.split(), f"--directory={folder}")

    def stress(self, number):
        names = _STRESSORS + (_SCRATCH_STRESSORS if number % len(self._slots) == 0 else [])
        name = names[number // len(self._slots) % len(names)]
        sizes = ["--hdd-bytes", "2m", "--seek-size", "2m", "--dentries", "64", "--dir-dirs", "64"]
        with self._folder(number) as folder:
            _call("stress-ng", f"--{name}", "2", *sizes, "--verify", "--timeout", "1", "--temp-path", folder)

    def run(self, number):
        script = (
            f"seq {number + 999} > $TMPDIR/n; for slot in notes memory; do cp $TMPDIR/n /slots/$slot/n;"
            f" cmp $TMPDIR/n /slots/$slot/n; slotfs remember --slot $slot fact {number};"
            f" grep -q 'fact {number}$' /slots/$slot/memory.md; done; cat /slots/CONTEXT.md"
        )
        self.ours.call("run", "--", "sh", "-ec", script)

    def sweep(self, number):
        folder = self.ours.plant_scratchpad(f"old{number}")
        fill(folder, 200)
        (folder / ".squadron-run.json").write_text(
            '{"created_at": "2020-01-01T00:00:00Z", "cleanup_days": 7}'
        )
        self.ours.call("sweep")
        assert not folder.exists(), f"{folder} was not swept"
        time.sleep(2)

    def reload(self, number, pause=3):
        (self.ours.config / "draft").write_text(_CONFIG.format(edit=number, url=self._url))
        (self.ours.config / "draft").replace(self.ours.config / "slotfs.hcl")
        time.sleep(pause)

    def keep_going(self, seconds):
        """Returns what went wrong. The first third is for caches to fill."""
        self._slots[0].mkdir()
        floors = []
        for share in (1 / 3, 2 / 3):
            if faults := self._work(share * seconds):
                return faults
            # Pruning a remote history holds all of it in RAM for a moment, so only rest shows the floor.
            time.sleep(_REST_SECONDS)
            floors.append(self.ours.daemon.memory_info().rss / 1e6)
        return self._leftovers(*floors)

    def _work(self, seconds):
        end = time.monotonic() + seconds

        def repeat(step):
            for number in itertools.count():
                if time.monotonic() > end:
                    return f"{step.__name__}: {number} rounds"
                step(number)
            return None

        with ThreadPoolExecutor(8) as pool:
            jobs = [
                pool.submit(repeat, step)
                for step in (self.fio, self.stress, self.run, self.sweep, self.reload)
            ]
            if wait(jobs, timeout=seconds + _HANG_SECONDS).not_done:
                for process in (self.ours.daemon.parent(), self.ours.daemon):
                    process.kill()  # Nothing else frees a call that waits on it.
                return ["It hung"]
        faults = [f"{error}\n{getattr(error, 'stderr', '')}" for job in jobs if (error := job.exception())]
        print(*(job.result() for job in jobs if not job.exception()), sep="\n")
        return faults

    def _leftovers(self, early, late):
        status, log = self.ours.status(), (self.ours.store / ".slotfs/daemon.log").read_text()
        print(f"resident at rest: {early:.0f} MB after a third, {late:.0f} MB at the end")
        return [
            *status["problems"],
            *re.findall(r".* (?:WARNING|ERROR) .*(?:\n\D.*)*", log),
            *([f"{status['handles']} handles are left"] if status["handles"] else []),
            *(["Memory grew"] if late - early > _MOST_GROWTH_MB else []),
        ]


def main():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--kills", type=int, default=1000, help="of the daemon, under writers in runs")
    options = parser.parse_args()
    Site.forks = False
    seconds, kills = options.seconds, options.kills
    if kills:
        with (
            tempfile.TemporaryDirectory(prefix="slotfs-soak-") as top,
            contextlib.closing(Site(top, seconds=100 + 3 * kills)) as site,
        ):
            steps = sum(kill_under_writers(site.mount(), kills, seed=time.time_ns()).values())
        print(f"{kills} kills: no call failed, and none of {steps} steps was lost or doubled", flush=True)
    if not seconds:
        return
    with tempfile.TemporaryDirectory(prefix="slotfs-soak-") as top, contextlib.closing(Postgres()) as server:
        soak = Soak(Path(top), server.url(server.new_database()))
        with soak.ours.mounted():
            faults = soak.keep_going(seconds)
    print("\n".join(faults) or "No hang, no wrong byte, no traceback, and flat memory")
    sys.exit(bool(faults))


main()
