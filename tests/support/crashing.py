"""Killing the daemon at random moments, under sandboxed writers."""

import contextlib
import random
import re
import sqlite3
import sys
import time
from pathlib import Path

from tests.support.site import SLOTFS, eventually

_PROGRAM = Path(__file__).with_name("writers.py").read_text()
_WRITERS = {
    "opens": ("append", "notes"),
    "holds": ("append_to_open", "notes"),
    "saves": ("save", "notes"),
    "remembers": ("remember", "memory"),
    "inserts": ("insert", "scratchpad"),
}


def kill_under_writers(site, kills, seed=0):
    """Fails if a call does, or if a step is lost or doubled. Returns the steps of each writer."""
    chance = random.Random(seed)
    writers = {
        run: site.spawn(SLOTFS, "run", "--id", run, sys.executable, "-c", _PROGRAM, kind, f"/slots/{slot}")
        for run, (kind, slot) in _WRITERS.items()
    }
    assert {writer.stdout.readline() for writer in writers.values()} == {"started\n"}
    for number in range(kills):
        # Every other daemon dies young. Several in a row would make the keeper give up.
        time.sleep(chance.uniform(0.2, 0.4) if number % 2 else chance.uniform(0, 0.1))
        site.crash()
        assert [run for run, writer in writers.items() if writer.poll() is not None] == []

    steps = {run: int(writer.communicate(timeout=60)[0]) for run, writer in writers.items()}
    assert {writer.returncode for writer in writers.values()} == {0}
    eventually(lambda: site.status()["handles"] == 0)

    text = (site.notes / "log").read_text() + (site.memory / "memory.md").read_text()
    for run in ("opens", "holds", "remembers"):
        assert sorted(map(int, re.findall(rf"{run} (\d+)$", text, re.M))) == list(range(steps[run])), run
    assert (site.notes / "saved").read_text() == str(steps["saves"] - 1)
    assert {path.name for path in site.notes.iterdir()} == {"log", "saved"}
    with contextlib.closing(sqlite3.connect(site.tree / "scratchpads/default/inserts/rows.db")) as database:
        assert [row[0] for row in database.execute("SELECT * FROM steps")] == list(range(steps["inserts"]))
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return steps
