"""Runs outlive the daemon."""

import fcntl
import mmap
import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from tests.support.crashing import kill_under_writers
from tests.support.history import contents
from tests.support.site import (
    CHECKOUT,
    SLOTFS,
    append,
    end_process,
    eventually,
    files_holding,
    open_in,
    refused,
)


def test_ten_kills_under_writers(site):
    assert min(kill_under_writers(site, 10).values()) > 10


@pytest.mark.parametrize("how", ["crash", "restart"])
def test_what_is_open_goes_on_working(site, how):
    (site.notes / "sub").mkdir()
    (site.notes / "read").write_text("first")
    run = site.agent("r1")
    run.py("import mmap, fcntl; os.chdir('/slots/notes/sub'); open('../read').read()")
    run.py("gone = open('/slots/scratchpad/gone', 'w+'); os.unlink(gone.name); gone.write('a'); gone.flush()")
    run.py("moved = open('old', 'w'); moved.write('a'); moved.flush(); os.rename('old', 'new')")
    run.py("fcntl.flock(moved, fcntl.LOCK_EX); listing = os.scandir('..'); names = [next(listing).name]")
    run.py("fact = open('/slots/memory/.slot/remember', 'w'); fact.write('half and'); fact.flush()")
    (site.notes / "read").write_text("second")
    (site.notes / "mapped").write_bytes(b"." * 4096)
    with open(site.notes / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:1] = b"a"
        old = site.pid()
        site.crash() if how == "crash" else site.slotfs("restart")
        mapping[1:2] = b"b"
        mapping.flush()

    status = site.status()
    assert (status["pid"] != old, status["last_crash"] is not None) == (True, how == "crash")
    assert (site.stored_notes / "mapped").read_bytes()[:3] == b"ab."
    with open(site.notes / "sub/new") as file, refused("EAGAIN"):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    run.py("open(gone.name, 'w').close(); gone.write('b'); gone.flush(); moved.write('b'); moved.close()")
    assert run.py("os.pread(gone.fileno(), 9, 0).decode(), os.path.getsize(gone.name)") == ["ab", 0]
    assert run.py("open('new').read(), sorted(names + [e.name for e in listing])") == ["ab", ["read", "sub"]]
    run.py("fact.write(' half'); fact.close()")
    assert run.errno("open('../read', 'w')") == "ESTALE"
    assert run.errno("open('../lessons.md', 'w')") == "EACCES"
    run.end()
    assert (site.memory / "memory.md").read_text().count("half and half") == 1
    assert contents(site.notes, "sub/new")[-1] == b"ab"
    assert [one["ended"] is not None for one in site.json("runs")] == [True]


def test_a_run_with_no_sandbox_does_not_become_the_owner(site):
    run = site.agent("r1", "--no-sandbox")
    site.crash()
    assert run.errno(f"open('{site.notes}/lessons.md', 'w')") == "EACCES"
    assert run.errno(f"os.listdir('{site.tree}/shared/private')") == "EACCES"


def test_a_successor_never_waits_for_its_own_mount(site):
    site.expected_in_log.append("keeping the last good config")
    (site.config / "linked.hcl").symlink_to(site.notes / "never looked up.hcl")
    eventually(lambda: site.status()["config_error"])
    site.crash()
    assert "lies in the mount" in site.status()["config_error"]


def test_a_proposal_that_was_closed_is_kept(site):
    run = site.agent("r1")
    run.py("file = open('/slots/memory/.slot/propose', 'w'); file.write('Test first'); file.flush()")
    os.kill(site.pid(), signal.SIGSTOP)
    run.process.kill()  # Which closes it, though the daemon never hears of that.
    site.crash()
    assert [one["lesson"] for one in eventually(lambda: site.json("inbox")["proposals"])] == ["Test first"]


def test_a_remote_memory_stays_off_the_disk(unmounted, postgres):
    site = unmounted.with_postgres(postgres.url(postgres.new_database()), "shared/notes").mount()
    (site.notes / "a").write_text("plain words\n")
    with open(site.notes / "a", "ab", buffering=0) as log:
        rewritten = os.open(site.notes / "b", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.write(rewritten, b"plain words")
        site.crash()
        log.write(b"more")
    with refused("ESTALE"):
        os.write(rewritten, b"the rest")
    with refused("ESTALE"):
        os.close(rewritten)
    assert (site.notes / "a").read_text() == "plain words\nmore"
    assert files_holding(site.store, b"plain words") == []


def test_a_restart_into_a_newly_installed_wheel(site):
    run, new = site.agent("r1"), site.root / "new"
    run.py("log = open('/slots/notes/log', 'a'); print('before', file=log, flush=True)")
    uv, python = Path(sys.executable).with_name("uv"), new / "bin/python"
    site.call([sys.executable, "-m", "pip", "wheel", "-qq", "--no-deps", CHECKOUT], env=os.environ)
    site.call([sys.executable, "-m", "venv", "--without-pip", new])
    site.call([uv, "pip", "install", "--offline", "--no-deps", "--python", python, *site.work.glob("*.whl")])
    (packages,) = new.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    (packages / "fsmount/daemon/router.py").rename(site.root / "aside")
    (packages / "fsmount/daemon/router.py").write_text("raise ImportError('a damaged install')")
    old, failed = site.pid(), site.call([new / "bin/slotfs", "restart"], status=1)
    assert ("a damaged install" in failed.stderr, site.pid()) == (True, old)
    (site.root / "aside").rename(packages / "fsmount/daemon/router.py")

    site.call([new / "bin/slotfs", "restart"])
    assert psutil.Process(site.pid()).cmdline()[0] == str(python)
    site.crash()
    assert psutil.Process(site.pid()).cmdline()[0] == str(python)
    run.py("print('after', file=log, flush=True)")
    run.sh("mktemp && slotfs remember still here")
    run.end()
    assert (site.notes / "log").read_text() == "before\nafter\n"


def test_a_broken_config_stops_a_restart_but_not_a_recovery(site):
    site.expected_in_log.append("keeping the last good config")
    old = site.pid()
    append(site.config / "slotfs.hcl", "memory {")
    failed = site.slotfs("restart", status=1)
    assert ("serves on" in failed.stderr, "slotfs.hcl" in failed.stderr, site.pid()) == (True, True, old)
    site.crash()
    (site.notes / "a").write_text("served")
    assert "slotfs.hcl" in site.status()["config_error"]


def test_the_keeper_gives_up_on_daemons_that_cannot_start(unmounted):
    site = unmounted
    site.env["PYTHONPATH"] = str(site.root)
    site.mount()
    (site.root / "sitecustomize.py").write_text("import os; os._exit(1)")
    end_process(site.pid(), signal.SIGKILL)
    with pytest.raises(OSError, match=r"not connected|connection abort"):
        os.statvfs(site.tree)
    (site.root / "sitecustomize.py").unlink()
    site.slotfs("mount")
    (site.notes / "a").write_text("served")


def test_a_keeper_that_dies_is_replaced(site):
    with open(site.scratchpad() / "gone", "w+b", buffering=0) as gone:
        os.unlink(gone.name)
        end_process(site.keeper(), signal.SIGKILL)
        keeper = psutil.Process(eventually(site.keeper))
        eventually(lambda: any(target.endswith("gone (deleted)") for target in open_in(keeper.pid)))
        site.crash()
        assert gone.write(b"kept") == os.fstat(gone.fileno()).st_size
    site.slotfs("unmount", "--yes")
    eventually(lambda: not keeper.is_running() or keeper.status() == psutil.STATUS_ZOMBIE)
    assert not site.is_mounted()


def test_a_service_manager_has_one_process_to_watch_and_stop(unmounted):
    site = unmounted.configure()
    service = site.spawn(SLOTFS, "mount", "--foreground", stderr=subprocess.PIPE)
    service.stdout.readline()
    os.statvfs(site.tree)
    site.crash()
    site.slotfs("restart")
    assert service.poll() is None
    service.terminate()
    assert (service.wait(20), site.is_mounted(), site.pid()) == (0, False, None)
