"""Hosts that are set up a little differently, as many are."""

import fcntl
import os
import shlex
import tempfile
import uuid

from backends.store import Store
from tests.context.test_hooks import HEADING, Program
from tests.support.site import CHECKOUT, SLOTFS


def test_a_proc_that_hides_other_users_processes(unmounted):
    """The shell's parent is root's, as sshd or sudo is. The run is live while `status` is asked."""
    script = f"""cd; trap '{SLOTFS} unmount --yes' EXIT; mkfifo started
        {SLOTFS} run -- sh -c '{SLOTFS} remember Zebras; echo >started; sleep 20' & read <started
        timeout 10 {SLOTFS} status; {SLOTFS} log; kill $!"""
    with tempfile.TemporaryDirectory(dir="/home") as home:
        user = shlex.join(
            [str(CHECKOUT / "tests/support/as-ordinary-user"), home, "/bin/bash", "-ec", script]
        )
        hiding = ["unshare", "--mount", "sh", "-ec", f"mount -t proc -o hidepid=2 proc /proc; {user}; true"]
        done = unmounted.call(hiding, cwd=CHECKOUT, env={"PATH": os.environ["PATH"]})
    assert " running " in done.stdout
    assert " run " in done.stdout.partition("VERSION")[2]


def test_a_lock_is_taken_through_a_descriptor_that_can_write(tmp_path):
    """NFS makes `flock` a lock on the whole file's range, which needs that."""
    store = Store(str(tmp_path))
    with store.lock("daemon", wait=False) as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    store.anchor.close()


def test_many_conversations_may_prompt_at_once(site):
    """Each holds a connection open, as it does while its hook waits, and one more is answered."""
    site.slotfs("remember", "--slot", "notes", "The zebra feeder jams in the cold")
    program = Program(site)
    program.start()
    holding = (
        f"from fsmount.cli.client import connect; held = [connect({str(site.store)!r}) for _ in range(48)]"
    )
    program.py(holding)
    program.id = str(uuid.uuid4())
    assert HEADING in program.start()


def test_an_editors_own_data_folder_makes_no_second_store(unmounted):
    site = unmounted
    site.env = {name: value for name, value in site.env.items() if not name.startswith("SLOTFS_")}
    site.store, site.tree = site.root / ".local/share/slotfs", site.root / "agent-memory"
    program = Program(site)
    editors = {
        "XDG_DATA_HOME": str(site.root / "snap/data"),
        "XDG_CONFIG_HOME": str(site.root / "snap/config"),
    }
    program.py(f"os.environ.update({editors})")
    assert HEADING in program.start()
    program.sh("slotfs remember Zebras need the VPN")
    assert "VPN" in (site.tree / "missions/shop/memory.md").read_text()
    assert not (site.root / "snap").exists()
