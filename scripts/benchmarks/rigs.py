"""Mounting what is measured, and printing what was found."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

SLOTFS = str(Path(sys.executable).with_name("slotfs"))

# Each with its caches turned on, and trusted for a minute.
PEERS = {
    "bindfs": "bindfs -o kernel_cache,big_writes"
    ",attr_timeout=60,entry_timeout=60,negative_timeout=60 data mnt",
    "mergerfs": "mergerfs -o cache.files=auto-full,cache.readdir=true,cache.attr=60,cache.entry=60"
    ",cache.negative_entry=60,xattr=nosys,security_capability=false,minfreespace=1M data mnt",
    "fuse-overlayfs": "fuse-overlayfs -o lowerdir=lower,upperdir=data,workdir=work mnt",
}


@contextlib.contextmanager
def peers(top):
    """Yields their mount points by name."""
    with contextlib.ExitStack() as stack:
        for name, command in PEERS.items():
            for folder in ("data", "lower", "work", "mnt"):
                (top / name / folder).mkdir(parents=True)
            subprocess.run(command.split(), cwd=top / name, check=True, capture_output=True)
            stack.callback(subprocess.run, ["fusermount3", "-uz", top / name / "mnt"])
        yield {name: top / name / "mnt" for name in PEERS}


class Slotfs:
    """A store with the starter config and default settings."""

    def __init__(self, top, command=SLOTFS):
        self.command = command
        self.store, self.tree, self.work = top / "store", top / "mnt", top / "work"
        self.config = top / "config"
        self.memory, self.scratchpads = self.tree / "shared/notes", self.tree / "scratchpads/default"
        self.work.mkdir(parents=True)
        places = {"SLOTFS_HOME": self.store, "SLOTFS_CONFIG": self.config, "SLOTFS_MOUNT": self.tree}
        self.env = os.environ | {name: str(path) for name, path in places.items()}

    def call(self, *arguments, wrapper=()):
        command = [*wrapper, self.command, *arguments]
        return subprocess.run(command, env=self.env, cwd=self.work, check=True, capture_output=True).stdout

    def spawn(self, *arguments, **options):
        return subprocess.Popen([self.command, *arguments], env=self.env, cwd=self.work, text=True, **options)

    def status(self):
        return json.loads(self.call("status", "--json"))

    @contextlib.contextmanager
    def mounted(self, wrapper=()):
        self.mount_seconds = timed(lambda: self.call("mount", wrapper=wrapper))
        try:
            self.daemon = psutil.Process(daemon_pid(self.store))
            yield self
        finally:
            self.call("unmount", "--yes")

    def patch(self, code):
        """To make a peer: each of its processes starts by running `code`."""
        subprocess.run(
            [sys.executable, "-c", code], check=True
        )  # Python only warns of a broken sitecustomize.
        (self.work / "site").mkdir()
        (self.work / "site/sitecustomize.py").write_text(code)
        self.env["PYTHONPATH"] = str(self.work / "site")
        return self

    def plant_scratchpad(self, name, started="2999-01-01T00:00:00Z"):
        folder = self.store / "scratchpads/default" / name
        self.store.mkdir(0o700, exist_ok=True)
        folder.mkdir(parents=True)
        (folder / ".squadron-run.json").write_text(json.dumps({"created_at": started, "cleanup_days": 7}))
        return folder


def daemon_pid(store):
    """Found by its command line, so that it may be of any release."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or [""]
        if "fsmount.daemon" in words and json.dumps(str(store)) in words[-1]:
            return process.pid
    raise LookupError(f"no daemon serves {store}")


def fill(folder, count):
    """Small files, a hundred to a folder. Returns their paths from `folder`."""
    paths = [f"d{number // 100}/f{number}" for number in range(count)]
    for path in paths[::100]:
        (folder / path).parent.mkdir(parents=True)
    for path in paths:
        (folder / path).write_bytes(b"x")
    return paths


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print(
            "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )
    print(flush=True)
