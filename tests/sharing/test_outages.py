"""A server that is slow, silent or gone. The relay forces the order of events."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.site import SLOTFS, append, eventually, refused
from tests.support.team import go_offline, joined, text

# The column that a query for content is answered with.
CONTENT = b"position\0"


def test_core_tells_present_from_absent_and_costs_no_query_once_cached(a, b, site):
    for machine in (site, a):
        machine.slotfs("core", status=3)
        (machine.memory / "core.md").write_text("who I am")
        assert machine.slotfs("core").stdout == machine.run("slotfs core").stdout == "who I am"
    eventually(lambda: b.slotfs("core", status=None).stdout == "who I am")

    def costs_nothing():
        before = len(b.relay.sent)
        assert b.json("core")["text"] == (b.memory / "core.md").read_text()
        return len(b.relay.sent) == before

    eventually(costs_nothing)  # Now and then it tests whether notices arrive.


def test_first_callers_share_one_read_of_core_alone(team, a):
    (a.memory / "core.md").write_text("who I am")
    (a.memory / "other.md").write_bytes(os.urandom(1 << 20))
    b = team.machine()
    b.configure(b.backends.partition('backend "shared')[0])
    b.relay.hold(CONTENT)
    b.mount()
    callers = [b.spawn(SLOTFS, "core") for _ in range(3)]
    eventually(lambda: b.relay.is_holding)
    assert b.relay.sent.count(b"sealed FROM slotfs_entries") == 1
    b.relay.release()
    assert [caller.stdout.read() for caller in callers] == ["who I am"] * 3
    assert b.relay.received < 1 << 16


def test_a_silent_server_is_waited_for_once_and_delays_nothing_local(team):
    a = team.machine()
    a.relay.hold()
    a.mount()
    waiting = a.spawn(SLOTFS, "core")
    a.run("echo x > /slots/scratchpad/f; ls /slots")
    a.sh("echo x > shared/private/f; ls . shared; cat README.md", cwd=a.tree)
    assert waiting.wait(30) == 4
    assert a.json("core", status=4)["state"] == "unknown"
    assert "shared/notes is unavailable" in a.run("cat /slots/CONTEXT.md").stdout
    with refused("ETIMEDOUT"):
        os.listdir(a.notes)
    a.relay.release()
    eventually(lambda: a.slotfs("core", status=None).returncode == 3)


def test_a_mount_during_an_attempt_to_connect_makes_nobody_wait_out_the_deadline(team):
    a = joined(team.machine().with_python("import policy.remote as r; r.FIRST_ANSWER_SECONDS *= 1000"))
    a.slotfs("remember", "Tag first")
    go_offline(a)
    a.relay.hold()
    a.relay.refuses = False
    eventually(lambda: a.relay.is_holding)
    a.slotfs("mount")
    a.relay.release()
    assert "Tag first" in a.slotfs("context").stdout


def test_a_disconnect_keeps_copies_and_fails_writes(a, b):
    (a.memory / "core.md").write_text("one")
    (a.memory / "f").write_text("old")
    fd = os.open(a.memory / "f", os.O_WRONLY | os.O_TRUNC)
    a.relay.refuses = True
    a.relay.cut()
    eventually(lambda: "may be stale" in a.slotfs("core").stderr)
    for attempt in (
        lambda: os.write(fd, b"new"),
        lambda: open(a.memory / "core.md", "a"),  # noqa: SIM115
        (a.memory / "core.md").unlink,
        (a.memory / "new").touch,
    ):
        with refused("EHOSTDOWN"):
            attempt()
    assert "cannot be reached" in a.slotfs("forget", "x", status=1).stderr
    assert ((a.memory / "core.md").read_text(), (a.memory / "f").read_text()) == ("one", "old")
    eventually(lambda: "127.0.0.1" in a.status()["problems"][0])
    assert "127.0.0.1" not in (a.memory / ".slot/status").read_text()
    (b.memory / "core.md").write_text("two")
    a.relay.refuses = False
    eventually(lambda: a.slotfs("core").stdout == "two")
    os.close(fd)
    append(a.memory / "f", "!")
    eventually(lambda: text(b.memory / "f") == "old!")


def test_the_end_of_a_run_refreshes_and_finds_that_notices_have_stopped(a, b):
    a.relay.drops_notices = True
    (b.memory / "core.md").write_text("unheard")
    a.slotfs("core", status=3)
    a.run("true")
    eventually(lambda: a.slotfs("core", status=None).stdout == "unheard")
    eventually(lambda: "missions/default: The database's notifications" in str(a.status()["problems"]))
    a.relay.drops_notices = False
    a.run("true")
    eventually(lambda: "missions/default" not in str(a.status()["problems"]))


def test_a_slow_read_does_not_overwrite_a_later_write(a, b):
    (a.memory / "core.md").write_text("first")
    a.relay.hold(CONTENT)
    (b.memory / "core.md").write_text("second")
    eventually(lambda: a.relay.is_holding)
    a.relay.hold_no_others()
    (a.memory / "core.md").write_text("third")
    a.relay.release()
    (b.memory / "later").touch()
    eventually((a.memory / "later").exists)
    assert a.slotfs("core").stdout == "third"


def test_leaving_drops_copies_and_pages_and_fences_reads(a, b):
    (a.notes / "cached").write_text("secret")
    (b.notes / "slow").write_text("secret")
    eventually((a.notes / "slow").exists)
    mapping = (
        "import mmap; f = open('cached'); m = mmap.mmap(f.fileno(), 0, prot=1); print(m[0]); input(); m[0]"
    )
    mapper = a.spawn(sys.executable, "-uc", mapping, cwd=a.notes)
    mapper.stdout.readline()
    with open(a.notes / "cached", "rb", buffering=0) as file, ThreadPoolExecutor() as pool:
        assert file.read() == b"secret"
        a.relay.hold(CONTENT)
        reading = pool.submit(text, a.notes / "slow")
        eventually(lambda: a.relay.is_holding)
        a.slotfs("leave", "shared/notes")
        a.relay.release()
        assert reading.result() is None
        with refused("EHOSTDOWN"):
            os.pread(file.fileno(), 9, 0)
    print(file=mapper.stdin, flush=True)
    assert mapper.wait(20) == -signal.SIGBUS
    a.run("true")
    assert (text(a.notes / "cached"), a.slot_status("shared/notes")["cache"]["size"]) == (None, 0)
    assert "has left" in a.slotfs("context").stdout
    a.configure(a.backends + "# an edit")
    assert (a.notes / "slow").read_text() == "secret"
    a.slotfs("leave", "notes")
    assert (joined(a).notes / "cached").read_text() == "secret"
    assert "no remote memory" in a.slotfs("leave", "shared/private", status=2).stderr


def test_a_write_to_a_silent_server_holds_up_no_cached_read_and_fails(a):
    (a.notes / "big").write_bytes(bytes(8 << 20))
    (a.notes / "small").write_text("x")
    a.relay.hold()
    writer = a.spawn("sh", "-c", "echo x 2>&1 >> big", cwd=a.notes)
    eventually(lambda: a.relay.is_holding)
    assert ((a.notes / "small").read_text(), writer.poll()) == ("x", None)
    assert "Host is down" in writer.stdout.read()
    assert "no answer in 5 s" in a.status()["problems"][0]
