"""What cannot be read for a moment is not taken for absent, outside the slots as in them."""

import builtins
import contextlib
import io
import os
import subprocess
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from backends.store import Store
from fsmount.host.callers import Identifier
from fsmount.host.processes import birth_of, scratchpads_in_use
from fsmount.host.worktrees import project_place
from fsmount.programs.transcripts import start_of
from fsmount.recall.retractions import Retractions
from fsmount.runs.live import Runs
from fsmount.runs.scratchpads import Scratchpads
from policy.addresses import Address
from policy.callers import Run
from tests.support.faults import out_of_descriptors

RUN = Run("default", "pad")


@pytest.fixture
def process():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as started:
        yield started


@pytest.mark.parametrize(
    ("module", "name", "ending"), [(builtins, "open", "mountinfo"), (os, "listdir", "fd")]
)
def test_a_sweep_does_not_take_a_process_for_idle(tmp_path, process, module, name, ending):
    # Of the processes in one namespace, only the first has its mounts read.
    endings = tuple(f"{digit}/{ending}" for digit in range(10))
    with out_of_descriptors(module, name, endings), pytest.raises(OSError, match="Too many open files"):
        scratchpads_in_use(str(tmp_path), str(tmp_path / "mnt"))


def test_a_run_stays_live_and_still_ends_with_its_process(tmp_path, process):
    async def hold(runs):
        runs.hold(process.pid, RUN, "agent")
        with out_of_descriptors(builtins, "open", f"/{process.pid}/stat"):
            await trio.sleep(10)
        assert runs.live == {RUN}
        process.communicate()
        await trio.sleep(10)
        assert not runs.live

    store, config = Store(str(tmp_path)), SimpleNamespace(admission=SimpleNamespace(is_closed=False))
    with contextlib.closing(store), contextlib.closing(store.anchor):
        runs = Runs(Scratchpads(store), config, Identifier(store.home))
        trio.run(hold, runs, clock=trio.testing.MockClock(autojump_threshold=0.01))
    assert birth_of(process.pid) is None


def test_a_linked_work_tree_is_not_taken_for_a_project_of_its_own(unmounted):
    unmounted.sh("git init -q; git commit -q --allow-empty -m first; git worktree add -q ../linked")
    linked = str(unmounted.root / "linked")
    with out_of_descriptors(os, "open", "/linked/.git"), pytest.raises(OSError, match="Too many open files"):
        project_place(linked)
    assert project_place(linked).top == str(unmounted.work)


def test_a_programs_file_is_not_taken_for_empty(tmp_path):
    """A run's copy of an account file would lose the logins that the user's own seemed to lack."""
    (file := tmp_path / "auth.json").write_text("{}")
    with out_of_descriptors(os, "open", "auth.json"), pytest.raises(OSError, match="Too many open files"):
        start_of(str(file))
    assert start_of(str(tmp_path)) == b""


def test_the_forgotten_facts_do_not_start_over(tmp_path):
    """The next one would be saved over them, and history may no longer have them."""
    retractions = Retractions(SimpleNamespace(store=SimpleNamespace(state=tmp_path)))
    memories = [SimpleNamespace(address=Address("shared/notes"))]
    with out_of_descriptors(io, "open", "notes.json"), pytest.raises(OSError, match="Too many open files"):
        trio.run(retractions._catch_up, memories)
