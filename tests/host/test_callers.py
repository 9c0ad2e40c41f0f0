import os
import subprocess
import sys

import pytest

from fsmount.host.callers import Identifier
from policy.callers import OWNER, Author, Run
from tests.support.site import SLOTFS, eventually

CHANGES = [
    "(notes / 'a').write_text('x')",
    "open(notes / 'a', 'a')",
    "os.truncate(notes / 'a', 0)",
    "(notes / 'a').chmod(0o600)",
    "os.utime(notes / 'a')",
    "(notes / 'a').unlink()",
    "(notes / 'a').rename(notes / 'b')",
    "(notes / 'b').touch()",
    "(notes / 'b').mkdir()",
    "(notes / 'b').symlink_to('a')",
    "open(notes / '.slot/remember', 'w')",
]


@pytest.mark.parametrize("way", [[], ["--no-sandbox"]], ids=["sandbox", "no sandbox"])
def test_a_read_only_slot_is_the_owners_alone_to_change(site, way):
    agent = site.agent("r", *way)
    site.configure('policy "shared/notes" { read_only = true }')
    (site.notes / "a").write_text("owner's")
    assert {change: agent.errno(change) for change in CHANGES} == dict.fromkeys(CHANGES, "EROFS")
    assert agent.py("(notes / 'a').read_text()") == "owner's"
    assert not agent.py("os.access(notes / 'a', os.W_OK)")
    assert "by run r. shared/notes is read-only for agents" in agent.py(
        "(notes / '.slot/status').read_text()"
    )


def test_without_a_sandbox_the_rules_still_prevent_accidents(site):
    other, agent = site.scratchpad("other"), site.agent("r", "--no-sandbox")
    for path in (other, site.tree / "shared/private"):
        assert agent.errno(f"os.listdir('{path}')") == "EACCES"
        assert agent.errno(f"Path('{path}/x').touch()") == "EACCES"
    assert agent.errno(f"os.mkdir('{other.parent}/new')") == "EROFS"
    assert agent.errno(f"open('{site.tree}/context/reader.md')") == "EACCES"


def test_threads_and_orphans_belong_to_their_run(site):
    agent = site.agent("r", "--no-sandbox")
    agent.py("import threading; t = threading.Thread(target=(notes / 'thread').touch); t.start(); t.join()")
    agent.sh("(setsid sh -c 'sleep 0.2; touch $SLOTFS_SLOTS/notes/orphan' >/dev/null 2>&1 &)")
    eventually(
        lambda: {version["path"] for version in site.json("log", "--run", "r")} == {"thread", "orphan"}
    )


def test_the_socket_refuses_agents(site):
    assert "inside a run" in site.run("slotfs unmount", status=1).stderr
    disguised = f"env -u SLOTFS_SLOTS slotfs unmount --yes --home {site.store}"
    assert "Only the owner" in site.run(disguised, "--no-sandbox", status=1).stderr
    assert (
        "Only the owner" in site.call(["bwrap", "--dev-bind", "/", "/", SLOTFS, "unmount"], status=1).stderr
    )
    assert site.is_mounted()


def test_another_mount_namespace_is_an_agent_and_is_told_so(site):
    site.call(["bwrap", "--dev-bind", "/", "/", "touch", site.notes / "lessons.md"], status=1)
    assert "Flatpak" in (site.notes / ".slot/status").read_text()


def test_an_agent_does_not_become_the_owner_by_a_crash(site):
    agent = site.agent("r", "--no-sandbox")
    site.kill()
    site.mount()
    assert agent.errno("(notes / 'lessons.md').touch()") == "EACCES"


def test_a_dead_process_is_not_remembered(tmp_path):
    identifier = Identifier(str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        assert identifier.identify(process.pid, os.getuid()).author == OWNER
        identifier.set_authors({os.getpid(): Author("agent", "m", "r")})
        assert identifier.identify(process.pid, os.getuid()).run == Run("m", "r")
        process.communicate(b"\n")
    assert identifier.identify(process.pid, os.getuid()).author == Author("agent")
    identifier.forget()
