"""Three machines on one bare repository, with offline spells, racing pushes and kills."""

import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clones import exchange
from tests.support.site import append, end_process, eventually

NOTES = ("memory.md", "plan.md")
# The remote takes a push, and the machine that `lose` names goes offline before it hears of that.
LOSES_THE_ANSWER = """#!/bin/sh
if [ $1 = committed ] && door=$(cat lose 2>/dev/null); then rm -f lose "$door"; kill -9 $PPID; fi
"""
# The daemon dies once, as a commit arrives: inside the edit, or right after it.
DIES = """
import os, sys
if "fsmount.daemon" in sys.orig_argv:
    from fsmount.sharing.git.links import Link
    advance = Link.advance
    def dying(link, *arguments):
        fuse = os.path.expanduser("~/die")
        if os.path.exists(fuse) and bool(link.record.arriving) == {inside}:
            os.unlink(fuse)
            os.unlink(os.path.expanduser("~/origin.git"))
            os._exit(1)
        advance(link, *arguments)
    Link.advance = dying
"""


def words_in(machine):
    return re.findall(r"fact\d+x", b"".join(machine.files().values()).decode())


class Model:
    def __init__(self, clones, machines, seed):
        self.clones, self.machines, self.chance = clones, machines, random.Random(seed)
        self.written, self.removed = set(), {machine: set() for machine in machines}

    def new(self):
        self.written.add(word := f"fact{len(self.written)}x")
        return word

    def old(self, machine):
        """One of `memory.md`, if there is any. It may leave before the command that names it comes."""
        words = re.findall(r"fact\d+x", (machine.memory / "memory.md").read_text())
        return self.chance.choice(words) if words else "nothing"

    def remember(self, machine):
        machine.slotfs("remember", self.new())

    def write(self, machine):
        append(machine.memory / self.chance.choice(NOTES), f"- {self.new()}\n")

    def forget(self, machine, word=None):
        if not machine.slotfs("forget", word := word or self.old(machine), status=None).returncode:
            self.removed[machine].add(word)

    def correct(self, machine):
        old, new = self.old(machine), self.new()
        if machine.slotfs("remember", new, "--replaces", old, status=None).returncode:
            machine.slotfs("remember", new)
        else:
            self.removed[machine].add(old)

    def toggle(self, machine):
        machine.go_offline() if machine.door.is_symlink() else machine.go_online()

    def race(self, _):
        for machine in self.machines:
            self.remember(machine)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda machine: machine.slotfs("sync", status=None), self.machines))

    def lose_an_answer(self, machine):
        machine.go_online()
        machine.slotfs("remember", word := self.new())
        (self.clones.bare / "lose").write_text(str(machine.door))
        machine.slotfs("sync", status=None)
        self.forget(machine, word)

    def kill(self, machine):
        """In the middle of a sync. What it takes out next must stay out, whatever that sync had got done."""
        machine.slotfs("remember", word := self.new())
        with ThreadPoolExecutor() as pool:
            pid, syncing = machine.pid(), pool.submit(machine.slotfs, "sync", status=None)
            time.sleep(self.chance.uniform(0.01, 0.12))
            machine.go_offline()
            end_process(pid, signal.SIGKILL)
            syncing.result()
        self.forget(machine, word)
        machine.go_online()
        time.sleep(0.3)  # The keeper gives up on daemons that all die young.

    def step(self):
        steps = [self.remember, self.write, self.forget, self.correct, self.toggle, self.race, self.race]
        self.chance.choice([*steps, self.lose_an_answer, self.kill])(self.chance.choice(self.machines))
        for machine in self.machines:
            assert self.removed[machine].isdisjoint(words_in(machine))


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", range(int(os.environ.get("SLOTFS_TEST_SEEDS", "2"))))
def test_no_line_is_lost_doubled_or_revived(clones, ann, bob, seed):
    machines = [ann, bob, clones.joined("eve")]
    (hook := clones.bare / "hooks/reference-transaction").write_text(LOSES_THE_ANSWER)
    hook.chmod(0o755)
    model = Model(clones, machines, seed)
    for _ in range(30):
        model.step()
    hook.unlink()
    eventually(lambda: all(machine.status()["handles"] == 0 for machine in machines))
    exchange(*machines)
    assert sorted(words_in(ann)) == sorted(model.written.difference(*model.removed.values()))
    assert ann.files() == bob.files() == machines[2].files()


@pytest.mark.parametrize("inside", [True, False])
def test_a_commit_that_a_crash_has_cut_short_does_not_arrive_twice(ann, bob, inside):
    bob.with_python(DIES.format(inside=inside))
    bob.sh("slotfs unmount; slotfs mount; slotfs sync; touch ~/die")
    ann.sh("slotfs remember 'Tag first'; slotfs sync")
    bob.slotfs("sync", status=1)
    assert not (bob.root / "die").exists()
    assert "as ann@" in bob.slotfs("why", "Tag", "first").stdout
    bob.slotfs("forget", "Tag first")
    exchange(bob, ann)
    assert ann.facts() == ["Staging needs the VPN"]
