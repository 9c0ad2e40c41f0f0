"""Random operations on a slot and on a plain folder give the same results, errors included."""

import errno
import os
import shutil
import stat
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from backends.anchor import rename
from tests.support.history import snapshot
from tests.support.site import eventually
from tests.support.team import joined

AT_CWD = -100
PATHS = st.sampled_from(["a", "b", "d", "d/a", "d/d", "a/b"])
DATA = st.sampled_from([b"x", b"line\n", b"p" * 5000])
OFFSETS = st.sampled_from([0, 1, 4096, 9000])
FLAGS = st.sampled_from(
    [0, os.O_TRUNC, os.O_APPEND, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_CREAT | os.O_TRUNC]
)
PICK = st.integers(0, 3)


class Twins(RuleBasedStateMachine):
    def __init__(self, slot, edit_behind):
        super().__init__()
        self.tops = Path(tempfile.mkdtemp(dir=slot)), Path(tempfile.mkdtemp())
        self.edit_behind = edit_behind
        self.open_pairs = []

    def both(self, operation, subjects=None):
        results = []
        for subject in subjects or self.tops:
            try:
                results.append(operation(subject))
            except OSError as error:
                results.append(errno.errorcode[error.errno])
        assert results[0] == results[1]

    def on_open_file(self, pick, operation):
        if self.open_pairs:
            self.both(operation, self.open_pairs[pick % len(self.open_pairs)])

    @initialize()
    def something_to_work_on(self):
        self.both(
            lambda top: ((top / "d").mkdir(), (top / "a").write_text("a"), (top / "d/a").write_text("da"))
        )

    @rule(path=PATHS, data=DATA, mode=st.sampled_from(["wb", "ab", "xb", "r+b"]))
    def write(self, path, data, mode):
        def writing(top):
            with open(top / path, mode) as file:
                return file.write(data)

        self.both(writing)

    @rule(path=PATHS, operation=st.sampled_from([os.mkdir, os.rmdir, os.unlink, os.readlink]))
    def name_operation(self, path, operation):
        self.both(lambda top: operation(top / path))

    @rule(path=PATHS, to=st.sampled_from(["a", "b", "d"]))
    def symlink(self, path, to):
        self.both(lambda top: os.symlink(to, top / path))

    @rule(old=PATHS, new=PATHS, flags=st.integers(0, 2))
    def rename(self, old, new, flags):
        self.both(lambda top: rename(AT_CWD, str(top / old), AT_CWD, str(top / new), flags))

    @rule(path=PATHS, size=OFFSETS)
    def truncate(self, path, size):
        self.both(lambda top: os.truncate(top / path, size))

    @rule(path=PATHS, mode=st.sampled_from([0o700, 0o755]))
    def chmod(self, path, mode):
        self.both(lambda top: os.chmod(top / path, mode))

    @rule(path=PATHS, flags=FLAGS)
    def open(self, path, flags):
        fds = []
        self.both(lambda top: fds.append(os.open(top / path, os.O_RDWR | flags, 0o644)))
        self.open_pairs += [fds] if fds else []

    @rule(pick=PICK, data=DATA)
    def write_open_file(self, pick, data):
        self.on_open_file(pick, lambda fd: os.write(fd, data))

    @rule(pick=PICK, size=OFFSETS)
    def truncate_open_file(self, pick, size):
        self.on_open_file(pick, lambda fd: os.ftruncate(fd, size))

    @rule(pick=PICK)
    def fsync(self, pick):
        self.on_open_file(pick, os.fsync)

    @precondition(lambda self: self.open_pairs)
    @rule(pick=PICK)
    def close(self, pick):
        self.both(os.close, self.open_pairs.pop(pick % len(self.open_pairs)))

    @precondition(lambda self: not self.open_pairs)
    @rule(path=PATHS, data=DATA)
    def edit_behind_the_mount(self, path, data):
        ours, plain = (top / path for top in self.tops)
        if plain.is_file() and plain.resolve() == plain:
            plain.write_bytes(data := plain.read_bytes() + data)
            self.edit_behind(ours, data)

    @invariant()
    def they_agree(self):
        self.both(snapshot)
        for pair in self.open_pairs:
            self.both(
                lambda fd: (
                    os.pread(fd, 1 << 20, 0),
                    (found := os.fstat(fd)).st_size,
                    found.st_nlink,
                    stat.S_IMODE(found.st_mode),
                ),
                pair,
            )

    def teardown(self):
        for fd in (fd for pair in self.open_pairs for fd in pair):
            os.close(fd)
        for top in self.tops:
            shutil.rmtree(top)


def compare(site, slot, edit_behind):
    def holdings():
        status = site.status()
        held = [file for file in psutil.Process(status["pid"]).open_files() if ".slotfs/" not in file.path]
        return status["handles"], status["inodes"], held

    os.listdir(slot)
    before, descriptors = holdings(), site.count_descriptors()
    run_state_machine_as_test(
        lambda: Twins(slot, edit_behind), settings=settings(max_examples=40, stateful_step_count=30)
    )
    eventually(lambda: holdings() == before)
    # The margin is for what is cached on purpose: a few folders, callers and database connections.
    eventually(lambda: site.count_descriptors() <= descriptors + 12)


@pytest.mark.parametrize("kind", ["scratchpad", "memory", "git"])
def test_a_local_slot(unmounted, kind):
    site = unmounted
    site.sh("git init -q")
    site.configure('backend "shared/private" {\n type = "git"\n repo = "~/work"\n}').mount()
    slot, stored = {
        "scratchpad": (site.scratchpad(), site.store / "scratchpads/default/pad"),
        "memory": (site.notes, site.stored_notes),
        "git": (site.tree / "shared/private", site.work / ".factory/memory"),
    }[kind]
    compare(site, slot, lambda path, data: (stored / path.relative_to(slot)).write_bytes(data))


def test_a_remote_slot(team):
    a, b = joined(team.machine()), joined(team.machine())

    def edit_elsewhere(path, data):
        eventually(lambda: snapshot(b.notes) == snapshot(a.notes))
        (b.notes / path.relative_to(a.notes)).write_bytes(data)
        eventually(lambda: path.read_bytes() == data)

    compare(a, a.notes, edit_elsewhere)
