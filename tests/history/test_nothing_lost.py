"""Whatever is done, and whenever the daemon dies, every closed content can be had back."""

import contextlib
import itertools
import os
import random
import shutil
import tempfile
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.history import all_contents

NAMES = ["a", "b", "a~", "a.tmp", "d", "d/a", "e", "e/a"]
OPERATIONS = {
    "write": "one.write_text(text)",
    "append": "file = open(one, 'a'); file.write(text); file.close()",
    "overwrite": "file = open(one, 'r+'); file.write(text); file.close()",
    "map": "import mmap; file = open(one, 'r+b'); file.truncate(40);"
    "m = mmap.mmap(file.fileno(), 0); m[:len(text)] = text.encode(); m.close(); file.close()",
    "truncate": "os.truncate(one, 3)",
    "read": "one.read_bytes()",
    "rename": "one.rename(other)",
    "delete": "one.unlink()",
    "mkdir": "one.mkdir()",
    "rm -rf": "import shutil; shutil.rmtree(one)",
}
serial = itertools.count()


def code_for(folder, operation, one, other):
    paths = f"one, other = Path('{folder}/{one}'), Path('{folder}/{other}')"
    return f"{paths}; text = 'text {next(serial)};'; {OPERATIONS[operation]}"


def by_the_owner(code):
    scope = {"Path": Path, "os": os}
    try:
        exec(code, scope)
    finally:
        if "file" in scope:
            with contextlib.suppress(OSError):
                scope["file"].close()


def files_in(folder):
    return {path.read_bytes() for path in folder.rglob("*") if path.is_file()} - {b""}


def missing(closed, available):
    """A run of appends may be one version, which then starts with each earlier state."""
    return {
        content for content in closed - available if not any(other.startswith(content) for other in available)
    }


@pytest.fixture(scope="module")
def agents(common):
    return [common.agent("one"), common.agent("two")]


names = st.sampled_from(NAMES)
operations = st.sampled_from(["write", "write", "append", "rename", *OPERATIONS])


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 2), operations, names, names), min_size=15, max_size=40))
def test_random_work_by_several_authors(common, agents, steps):
    name = Path(tempfile.mkdtemp(dir=common.notes)).name
    closed = set()
    for author, *step in steps:
        if author < len(agents):
            agents[author].errno(code_for(f"/slots/notes/{name}", *step))
        else:
            with contextlib.suppress(OSError):
                by_the_owner(code_for(common.notes / name, *step))
        closed |= files_in(common.stored_notes / name)
    shutil.rmtree(common.notes / name)
    assert not missing(closed, all_contents(common.notes, name))


def work_until_the_daemon_dies(site, folder, seed, closed):
    chance = random.Random(seed)
    kinds = [kind for kind in OPERATIONS if kind != "map"] + ["write", "append", "rename"]
    while True:
        try:
            by_the_owner(
                code_for(
                    site.notes / folder, chance.choice(kinds), chance.choice(NAMES), chance.choice(NAMES)
                )
            )
            closed |= files_in(site.stored_notes / folder)
        except OSError:
            if not site.pid():
                return


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", range(2))
def test_twenty_five_crashes_at_random_moments(site, seed):
    chance, closed = random.Random(seed), set()
    for round_number in range(25):
        folders = [f"{round_number // 5}-{worker}" for worker in range(2)]
        agent = site.agent("r") if round_number % 5 == 0 else None
        for folder in folders:
            (site.notes / folder).mkdir(exist_ok=True)
            if agent:
                agent.sh(f"echo agent {folder} > /slots/notes/{folder}/a")
                closed.add(f"agent {folder}\n".encode())
        workers = [
            threading.Thread(target=work_until_the_daemon_dies, args=(site, folder, chance.random(), closed))
            for folder in folders
        ]
        for worker in workers:
            worker.start()
        time.sleep(chance.uniform(0.02, 0.2))
        site.kill()
        for worker in workers:
            worker.join()
        site.mount()
    assert len(closed) > 100
    assert not missing(closed, all_contents(site.notes) | files_in(site.stored_notes))
