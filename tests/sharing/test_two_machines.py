import contextlib
import mmap
import os
import signal
import sys

import pytest

from tests.support.history import contents
from tests.support.postgres import Postgres
from tests.support.site import SLOTFS, append, eventually, refused
from tests.support.team import Team, joined, text

APPENDING = (
    "for n in {{1..{count}}}; do if echo {name}-$n >> log; then echo {name}-$n; else sleep 0.05; fi; done"
)


def appenders(site, names, count):
    scripts = (APPENDING.format(name=name, count=count) for name in names)
    return [site.spawn("bash", "-c", script, cwd=site.notes) for script in scripts]


def test_every_kind_of_change_reaches_the_other_machine(a, b):
    assert sorted(os.listdir(b.memory)) == ["memory.md", "skills"]
    a.sh("mkdir -p d/e; echo one > d/e/f; ln -s e/f d/link", cwd=a.notes)
    eventually(lambda: text(b.notes / "d/link") == "one\n")
    with open(b.notes / "d/e/f", "rb", buffering=0) as file:
        assert file.read() == b"one\n"
        a.sh("echo two >> d/e/f; chmod 600 d/e/f", cwd=a.notes)
        eventually(lambda: os.pread(file.fileno(), 99, 0) == b"one\ntwo\n")
    a.sh("mv d g", cwd=a.notes)
    eventually(lambda: os.listdir(b.notes) == ["g"] and not (b.notes / "d").exists())
    assert (b.notes / "g/e/f").stat().st_mode == 0o100600
    b.sh("rm -r g", cwd=b.notes)
    eventually(lambda: os.listdir(a.notes) == [])
    (a.notes / "big.md").write_text("x" * 9000)
    eventually((b.notes / "_WARNINGS.md").exists)


def test_200_appends_from_both_all_land(a, b):
    for writer in appenders(a, "pqrs", 25) + appenders(b, "tuvw", 25):
        assert len(writer.stdout.readlines()) == 25
    wanted = sorted(f"{name}-{number}" for name in "pqrstuvw" for number in range(1, 26))
    for site in (a, b):
        eventually(lambda site=site: sorted((site.notes / "log").read_text().split()) == wanted)


def test_a_crash_of_the_server_loses_no_acknowledged_write(tmp_path):
    with contextlib.ExitStack() as stack:
        team = Team(stack.enter_context(contextlib.closing(Postgres())), tmp_path, stack)
        a, b = team.machine(), team.machine()
        for site in (a, b):
            site.env["TEAM_DB"] = team.server.url(team.database)
            joined(site)
        writers = appenders(a, "p", 150) + appenders(b, "q", 150)
        acknowledged = [writer.stdout.readline() for writer in writers for _ in range(20)]
        team.server.stop()
        eventually(lambda: "may be stale" in a.slotfs("context").stdout)
        assert "p-1\n" in (a.notes / "log").read_text()
        team.server.start()
        eventually(lambda: not a.status()["problems"] + b.status()["problems"])
        for writer in [*writers, *appenders(a, "r", 5), *appenders(b, "s", 5)]:
            acknowledged += writer.stdout.readlines()
        assert {"r-5\n", "s-5\n"} <= set(acknowledged)
        for site in (a, b):
            eventually(
                lambda site=site: set(acknowledged) <= set((site.notes / "log").read_text().splitlines(True))
            )


def committed(site, name):
    """An open for writing asks the server."""
    eventually((site.notes / name).exists)
    with open(site.notes / name, "r+") as file:
        return file.read()


def test_only_a_close_or_an_fsync_publishes(a, b):
    (a.notes / "f").write_text("old")
    with open(a.notes / "f", "wb", buffering=0) as file:
        os.close(os.dup(file.fileno()))
        assert committed(b, "f") == "old"
        file.write(b"half")
        assert (a.notes / "f").read_text() == "half"
        assert committed(b, "f") == "old"
        os.fsync(file)
        assert committed(b, "f") == "half"
        file.write(b" whole")
    assert committed(b, "f") == "half whole"
    a.sh(": > f; touch new", cwd=a.notes)
    eventually(lambda: (text(b.notes / "f"), text(b.notes / "new")) == ("", ""))
    a.sh("echo fact > .slot/remember", cwd=a.notes)
    assert committed(b, "memory.md").endswith(") fact\n")


def take_over(team, site, name, content):
    """Rewrite a file in spite of its lease, as a machine does that still has release 0.1."""
    team.sql("""
        ALTER FUNCTION pg_try_advisory_lock(bigint) RENAME TO real_lock;
        ALTER FUNCTION pg_try_advisory_xact_lock(bigint) RENAME TO real_xact_lock;
        CREATE FUNCTION pg_try_advisory_lock(bigint) RETURNS boolean AS 'SELECT true' LANGUAGE sql;
        CREATE FUNCTION pg_try_advisory_xact_lock(bigint) RETURNS boolean AS 'SELECT true' LANGUAGE sql""")
    (site.notes / name).write_text(content)


def test_content_that_loses_a_race_is_kept_and_named(team, a, b):
    (a.notes / "f").write_text("start")
    fd = os.open(a.notes / "f", os.O_WRONLY | os.O_TRUNC)
    os.write(fd, b"loser")
    take_over(team, b, "f", "winner")
    with refused("ESTALE"):
        os.close(fd)
    assert (committed(a, "f"), committed(b, "f")) == ("winner", "winner")
    eventually(lambda: b"loser" in contents(a.notes, "f"))
    assert "slotfs log shared/notes/f" in (a.notes / ".slot/status").read_text()
    stray = next(one for one in a.json("log", "shared/notes/f") if one["action"] == "stray")
    a.slotfs("restore", "shared/notes/f", "--version", stray["version"])
    assert committed(b, "f") == "loser"


def test_nothing_unseen_is_destroyed_even_when_no_notice_came(a, b):
    for name in ("read", "removed", "replaced"):
        (a.notes / name).write_text("one")
    agent = a.agent("r1")
    agent.sh("cat /slots/notes/read")
    a.relay.drops_notices = True
    for name in ("read", "removed", "replaced"):
        (b.notes / name).write_text("unseen")
    assert agent.errno("open(notes / 'read', 'w')") == "ESTALE"
    assert "by another machine" in (a.notes / ".slot/status").read_text()
    a.sh("rm removed; echo x > t; mv t replaced", cwd=a.notes)
    assert b"unseen" in contents(a.notes, "removed")
    assert b"unseen" in contents(a.notes, "replaced")
    (b.notes / "taken").touch()
    (b.notes / "d").mkdir()
    for attempt in (lambda: (a.notes / "taken").touch(exist_ok=False), (a.notes / "d").mkdir):
        with refused("EEXIST"):
            attempt()


def test_an_undo_keeps_the_other_machines_lines(a, b):
    (a.notes / "memory.md").write_text("start\n")
    (a.notes / "d").mkdir()
    (a.notes / "d/f").write_text("kept")
    agent = a.agent("r1")
    assert agent.errno("open(notes / 'lessons.md', 'w')") == "EACCES"
    agent.py("log = open(notes / 'memory.md', 'ab', 0); log.write(b'mine 1\\n')")
    a.relay.drops_notices = True
    append(b.notes / "memory.md", "theirs\n")
    agent.py("log.write(b'mine 2\\n'); log.close()")
    agent.sh("slotfs remember --slot notes mine 3; rm -r /slots/notes/d")
    agent.end()
    a.slotfs("unmount")
    a.slotfs("undo", "--run", "r1", "--yes")
    assert (committed(b, "memory.md"), committed(b, "d/f")) == ("start\ntheirs\n", "kept")
    a.slotfs("redact", "shared/notes/d", "--yes")
    assert contents(a.notes, "d/f") == []


def test_limits(team):
    a = joined(team.machine(settings='cache_size = "1MiB"'))
    with open(a.notes / "full", "wb") as file:
        file.write(data := os.urandom(16 << 20))
    for attempt in (lambda: append(a.notes / "full", "x"), lambda: os.truncate(a.notes / "full", 1 << 40)):
        with refused("EFBIG"):
            attempt()
    for number in range(5):
        (a.notes / str(number)).write_bytes(data[: 400_000 + number])
    assert 0 < a.slot_status("shared/notes")["cache"]["size"] <= 1 << 20
    assert ((a.notes / "0").read_bytes(), (a.notes / "full").read_bytes()) == (data[:400_000], data)


def test_a_mapping_is_committed(a, b):
    (a.notes / "f").write_text("....")
    with open(a.notes / "f", "r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        mapped[:2] = b"ab"
    eventually(lambda: text(b.notes / "f") == "ab..")


def test_a_memory_can_move_into_a_database_and_back_without_a_remount(team, a):
    b = team.machine()
    b.configure().mount()
    (b.notes / "local").write_text("local")
    b.configure(b.backends)
    with open(b.notes / "f", "wb", buffering=0) as file:
        file.write(b"one")
        with refused("ENOENT"):
            open(a.notes / "f", "r+")  # noqa: SIM115
    assert committed(a, "f") == "one"  # This kernel no longer reports a close, so the release commits.
    assert (os.listdir(b.notes), "mount again" in b.status()["problems"][0]) == (["f"], True)
    b.configure()
    assert (os.listdir(b.notes), contents(b.notes, "f")) == (["local"], [])
    eventually(lambda: contents(b.notes, "local") == [b"local"])  # Its `close` may have come after the move.


@pytest.mark.parametrize("setting", ['url = "x"', "cache_size = 0", 'keyfile = "x"'])
def test_a_mistake_in_the_block_is_named(team, setting):
    assert "slotfs.hcl:" in team.machine(settings=setting).slotfs("mount", status=2).stderr


@pytest.mark.parametrize("mode", ["ab", "a+b"])
def test_long_appends_are_neither_torn_nor_overwritten(a, b, mode):
    script = (
        "import sys\nfor n in range(50):\n"
        " with open('log', {!r}, 0) as f: f.write(b'%4d' % n + sys.argv[1].encode() * 995 + b'\\n')"
    )
    for writer in [
        site.spawn(sys.executable, "-c", script.format(mode), name, cwd=site.notes)
        for site, name in ((a, "a"), (b, "b"))
    ]:
        assert writer.wait(60) == 0
    assert sorted(committed(a, "log").splitlines()) == sorted(
        f"{n:4}{name * 995}" for n in range(50) for name in "ab"
    )


def test_a_failed_commit_is_reported_to_every_closer(team, a, b):
    (a.notes / "f").write_text("start")
    fd = os.open(a.notes / "f", os.O_WRONLY | os.O_TRUNC)
    os.write(fd, b"loser")
    take_over(team, b, "f", "winner")
    for attempt in (lambda: os.close(os.dup(fd)), lambda: os.fsync(fd), lambda: os.close(fd)):
        with refused("ESTALE"):
            attempt()


def test_an_edit_in_place_is_refused_once_another_machine_has_written(a, b):
    (a.notes / "f").write_text("count=1")
    with open(a.notes / "f", "r+b", buffering=0) as file:
        (b.notes / "f").write_text("replaced")
        eventually(lambda: os.pread(file.fileno(), 99, 0) == b"replaced")
        with refused("ESTALE"):
            file.write(b"count=2")
    with open(a.notes / "f", "wb", buffering=0) as file:
        file.write(b"mine")
        (b.notes / "f").chmod(0o600)
    assert (committed(b, "f"), (b.notes / "f").stat().st_mode) == ("mine", 0o100600)


def test_a_log_can_be_emptied_under_its_writer(a, b):
    with open(a.notes / "log", "ab", buffering=0) as log:
        log.write(b"old\n")
        a.sh(": > log", cwd=a.notes)
        eventually(lambda: committed(b, "log") == "")
        with open(a.notes / "log", "w"):
            log.write(b"new\n")
            assert committed(b, "log") == "new\n"


def test_many_removals_elsewhere_while_a_folder_is_busy_hang_nothing(a, b):
    (b.notes / "big").write_bytes(os.urandom(1 << 20))
    b.sh("touch f{1..60}", cwd=b.notes)
    eventually(lambda: len([path.stat() for path in a.notes.iterdir()]) == 61)
    a.relay.hold(b"pg_notify\0")
    removal = a.spawn("rm", a.notes / "big")
    eventually(lambda: a.relay.is_holding)
    b.sh("rm f*", cwd=b.notes)
    assert a.status()["mounted"]
    a.relay.release()
    assert removal.wait(30) == 0
    eventually(lambda: os.listdir(a.notes) == [])


COUNTING = """for step in {1..25}; do
    until count=$(cat /slots/notes/count) && echo $((count + 1)) 2>/dev/null >/slots/notes/count; do :; done
done 2>/dev/null"""


def test_a_shells_read_modify_write_on_two_machines_loses_nothing(a, b):
    (a.notes / "count").write_text("0\n")
    eventually(lambda: text(b.notes / "count"))
    shells = [site.spawn(SLOTFS, "run", "--", "bash", "-c", COUNTING) for site in (a, b)]
    assert [shell.wait(80) for shell in shells] == [0, 0]
    eventually(lambda: text(a.notes / "count") == text(b.notes / "count"))
    assert text(a.notes / "count") == "50\n"


def test_a_rewrite_keeps_other_rewriters_out_and_lets_appends_land(a, b):
    (a.notes / "n").write_text("old\n")
    eventually(lambda: text(b.notes / "n"))
    with open(a.notes / "n", "wb", 0) as file:
        file.write(b"new\n")
        for change in (
            lambda path: path.write_text("other"),
            os.unlink,
            lambda path: path.rename(b.notes / "m"),
        ):
            with refused("ESTALE"):
                change(b.notes / "n")
        assert "Another machine is rewriting" in (b.notes / ".slot/status").read_text()
        append(b.notes / "n", "appended\n")
    eventually(lambda: text(a.notes / "n") == text(b.notes / "n") == "new\nappended\n")


def test_a_machine_that_freezes_in_mid_write_blocks_the_file_for_seconds(a, b):
    (a.notes / "n").write_text("old")
    eventually(lambda: text(b.notes / "n"))
    writer = a.agent("writer")
    writer.py("file = open(notes / 'n', 'wb', 0); file.write(b'half')")
    os.kill(daemon := a.pid(), signal.SIGSTOP)
    try:
        eventually(lambda: b.sh("echo other >~/mnt/shared/notes/n", status=None).returncode == 0, 20)
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert writer.errno("os.fsync(file)") in ("ESTALE", "EHOSTDOWN")
    assert text(b.notes / "n") == "other\n"
