"""Each fault gets a clear error, files stay readable, and nothing is lost."""

import os
import shutil
import sys

from tests.support.history import contents
from tests.support.site import append, eventually, refused

DAY = 86400


def with_own_mounts(site, script):
    """Whatever the script mounts or starts ends with it."""
    site.configure().store.mkdir(0o700, parents=True)
    private = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    prelude = f'exec 2>&1; notes={site.notes}; fails() {{ ! "$@"; }}; '
    output = site.call([*private, "bash", "-euc", prelude + script], status=None)
    assert output.returncode == 0, output.stdout
    assert "Traceback" not in output.stdout
    return output.stdout


def test_a_full_disk(unmounted):
    output = with_own_mounts(
        unmounted,
        """
        mount -t tmpfs -o size=2m,mode=700 none $SLOTFS_HOME; slotfs mount
        seq 20000 > $SLOTFS_HOME/old; printf %4096s > $notes/memory.md
        pad=$SLOTFS_MOUNT/scratchpads/default/pad; mkdir $pad; sleep 1.5
        fails cp /dev/zero $pad/filler; mv $SLOTFS_HOME/old $SLOTFS_HOME/memories/shared/notes
        fails slotfs remember --slot notes a fact
        fails truncate -s 0 $notes/old
        fails rm $notes/old
        fails cp /dev/zero $pad/more; fails slotfs run -- true
        cat $notes/.slot/status
        slotfs unmount; fails cp /dev/zero $SLOTFS_HOME/more; slotfs mount
        seq 20000 | cmp - $notes/old; printf %4096s | cmp - $notes/memory.md
        rm $pad/filler; sleep 0.2
        rm $notes/old; slotfs restore shared/notes/old; seq 20000 | cmp - $notes/old
        slotfs run -- slotfs remember it works again
        cat $SLOTFS_HOME/.slotfs/daemon.log
        """,
    )
    for said in (
        "not remembered: No space left",
        "nothing was changed",
        "Free some room",
        "store: No space left",
    ):
        assert said in output


def test_a_read_only_store(unmounted):
    output = with_own_mounts(
        unmounted,
        """
        slotfs mount; echo kept > $notes/a; slotfs unmount
        mount --bind -o ro $SLOTFS_HOME/memories $SLOTFS_HOME/memories; slotfs mount
        fails rm $notes/a; fails slotfs remember a fact; grep kept $notes/a; slotfs unmount
        mount --bind -o ro $SLOTFS_HOME $SLOTFS_HOME
        fails slotfs mount; fails slotfs check; slotfs status; grep kept $SLOTFS_HOME/memories/shared/notes/a
        """,
    )
    assert "not remembered: Read-only file system" in output
    assert output.count("is read-only. Make it writable") == 2


def test_a_damaged_history(site):
    site.expected_in_log.append("History cannot use")
    (site.notes / "a").write_text("kept")
    site.slotfs("unmount")
    database = site.store / ".slotfs/history.db"
    database.write_bytes(database.read_bytes()[:4096] + b"\xff" * 20000)
    with refused("EIO"):
        (site.mount().notes / "a").write_text("lost")
    append(site.notes / "a", " and more")
    assert "move it aside" in site.slotfs("log", status=1).stderr
    assert "move it aside" in site.status()["problems"][0]
    site.run("slotfs remember still working")
    site.slotfs("unmount")
    database.rename(site.root / "aside")
    (site.mount().notes / "a").write_text("new")
    eventually(lambda: contents(site.notes, "a") == [b"kept and more", b"new"])


def test_a_damaged_record(site):
    folder = site.plant_scratchpad("r1", days_old=30)
    (folder / ".squadron-run.json").write_bytes(b'{"created_at": \xff')
    assert "no readable record" in site.slotfs("sweep").stdout
    assert "no readable record" in (site.tree / "scratchpads/default/r1/.slot/status").read_text()
    done = site.run("cat /slots/scratchpad/work.txt", "--id", "r1")
    assert (done.stdout, "never expires" in done.stderr) == ("work\n", True)


def test_a_slots_folder_deleted_underneath(site):
    (site.notes / "a").write_text("kept")
    shutil.rmtree(site.stored_notes)
    eventually(lambda: not site.notes.exists())
    assert "is gone" in site.status()["problems"][0]
    assert "shared/notes is gone" in site.run("true", status=1).stderr
    assert "shared/notes is unavailable" in site.slotfs("context").stdout
    site.slotfs("remember", "other slots go on")
    site.slotfs("mount")
    site.slotfs("restore", "shared/notes/a")
    assert (site.notes / "a").read_text() == "kept"


WITH_A_WRONG_CLOCK = """
import pathlib, time
right = time.time
time.time = lambda: right() + int(pathlib.Path.home().joinpath("error").read_text() or 0)
from fsmount.cli.main import main
main()
"""


def test_a_clock_that_jumps(unmounted):
    site = unmounted.configure()
    (site.root / "error").write_text("0")
    site.spawn(sys.executable, "-c", WITH_A_WRONG_CLOCK, "mount", "--foreground").stdout.readline()
    for number, error in enumerate([0, -400 * DAY, 400 * DAY, 0]):
        (site.root / "error").write_text(str(error))
        site.run(f"echo {number} > /slots/notes/a", "--id", f"r{number}")
        site.run("true", "--id", "r0")
        assert site.json("sweep")["deleted"] == []
        assert any("clock has jumped" in problem for problem in site.status()["problems"]) == bool(error)
    assert contents(site.notes, "a") == [b"0\n", b"1\n", b"2\n", b"3\n"]


def test_unmount_while_busy(site):
    fd = os.open(site.notes / "a", os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"kept")
    os.close(os.dup(fd))  # From the first close on, the kernel reports none.
    assert "1 file open for writing" in site.slotfs("unmount", status=1).stderr
    site.slotfs("unmount", "--yes")
    with refused("ENOTCONN"):
        os.write(fd, b"too late")
    os.close(fd)
    assert ((site.mount().notes / "a").read_text(), contents(site.notes, "a")) == ("kept", [b"kept"])


def test_a_damaged_state_database_is_named_and_costs_no_note(site):
    site.run("slotfs remember kept")
    site.stop()
    (state := site.store / ".slotfs/state.db").write_bytes(b"damaged" * 1000)
    assert str(state) in site.slotfs("mount", status=1).stderr
    state.unlink()
    assert "kept" in site.slotfs("context").stdout
