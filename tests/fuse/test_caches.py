"""The kernel keeps names, misses and attributes until the store changes."""

import contextlib
import os
import shutil
import signal
import socket
import stat
import time
from pathlib import Path

import psutil
import pytest

from tests.support.history import contents
from tests.support.site import Site, append, eventually, refused

NAMES = ["kept", "grown", "gone", "replaced", "new", "sub", "sub/a", "sub/new", "other", "other/a", "moved/a"]


def fill(folder):
    for name in ("kept", "grown", "gone", "replaced", "sub/a", "other/a"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("first")


def change(folder):
    (folder / "kept").chmod(0o600)
    append(folder / "grown", " and more")
    (folder / "gone").unlink()
    (folder / "replaced").unlink()
    (folder / "replaced").mkdir()
    (folder / "new").touch()
    shutil.rmtree(folder / "sub")  # Its successor may get its inode number.
    (folder / "sub").mkdir()
    (folder / "sub/new").write_text("in a new folder")
    (folder / "other").rename(folder / "moved")


def look(folder):
    """By name alone, since a listing would bring the kernel up to date."""
    found = {}
    for name in NAMES:
        with contextlib.suppress(FileNotFoundError):
            st = (folder / name).lstat()
            found[name] = st.st_mode, st.st_size, st.st_mtime_ns
    return found


def follows(mounted, stored, meanwhile=contextlib.nullcontext):
    fill(mounted)
    assert look(mounted) == look(stored)
    with meanwhile():
        change(stored)
    eventually(lambda: look(mounted) == look(stored))
    append(stored / "sub/new", ", which is watched too")
    (stored / "sub/a").touch()
    eventually(lambda: look(mounted) == look(stored))


@pytest.mark.parametrize("where", ["scratchpads/default", "shared/notes"])
def test_changes_in_the_store_show(common, where):
    (mounted := common.tree / where / "changes").mkdir()
    follows(mounted, common.store / where.replace("shared", "memories/shared") / "changes")


def test_a_pause_and_our_own_writes_cost_no_requests(site):
    names = [f"d{number % 4}/{number}" for number in range(200)]
    paths = [top / name for top in (site.notes, site.scratchpad()) for name in names]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("text")

    def reads_of_a_look():
        before = psutil.Process(site.pid()).io_counters().read_count
        assert all(path.stat().st_size == 4 and not path.with_suffix(".lock").exists() for path in paths)
        return psutil.Process(site.pid()).io_counters().read_count - before

    assert reads_of_a_look() > len(paths)
    time.sleep(2)
    eventually(lambda: reads_of_a_look() < 50, seconds=1)
    assert contents(site.notes, names[0]) == [b"text"]


@contextlib.contextmanager
def stopped(site):
    os.kill(pid := site.pid(), signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_changes_show_after_an_overflow(site):
    @contextlib.contextmanager
    def overflowing():
        with stopped(site), open(site.stored_notes / "a", "wb", 0) as a, open(f"{a.name}b", "wb", 0) as b:
            for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
                a.write(b"."), b.write(b".")
            yield

    follows(site.notes, site.stored_notes, overflowing)
    eventually(lambda: contents(site.notes, "grown") == [b"first", b"first and more"])


def test_changes_made_between_two_daemons_show(site):
    @contextlib.contextmanager
    def crashing():
        os.kill(site.pid(), signal.SIGSTOP)
        yield
        site.crash()

    follows(site.scratchpad(), site.store / "scratchpads/default/pad", crashing)


def test_changes_show_and_are_recorded_on_a_filesystem_without_events(unmounted, common):
    site, vault = unmounted, common.scratchpad("vault")
    site.configure(f'backend "shared/notes" {{\n type = "directory"\n path = "{vault}"\n}}').mount()
    (site.notes / "top").mkdir()
    follows(site.notes / "top", common.store / "scratchpads/default/vault/top")
    eventually(lambda: contents(site.notes, "top/moved/a") == [b"first"])


def test_a_folder_that_is_replaced_from_above_is_followed(tmp_path):
    with contextlib.closing(Site(tmp_path)) as site:
        (vault := tmp_path / "disk/vault").mkdir(parents=True)
        site.configure(f'backend "shared/notes" {{\n type = "directory"\n path = "{vault}"\n}}').mount()
        fill(site.notes)
        run = site.agent("r1")
        assert run.py("(notes / 'sub/a').exists(), (notes / 'sub/new').exists()") == [True, False]
        (tmp_path / "disk").rename(tmp_path / "old")
        (vault / "sub").mkdir(parents=True)
        (vault / "sub/new").touch()
        eventually(
            lambda: run.py("(notes / 'sub/a').exists(), (notes / 'sub/new').exists()") == [False, True]
        )


def test_watches_are_given_back(site):
    def watches():
        infos = Path(f"/proc/{site.pid()}/fdinfo").iterdir()
        with contextlib.suppress(FileNotFoundError):
            return sum(info.read_text().count("inotify wd") for info in infos)

    pad = site.scratchpad()
    for number in range(50):
        (pad / str(number)).mkdir()
        (pad / str(number) / "a").touch()
    assert eventually(watches) > 50
    (site.store / "scratchpads/default/pad").rename(site.root / "taken away")
    eventually(lambda: not pad.exists() and (watches() or 99) < 20)


@pytest.mark.parametrize("kind", ["fifo", "socket"])
def test_a_linked_fifo_or_socket_is_one_inode(common, kind):
    pad = common.scratchpad(kind)
    with socket.socket(socket.AF_UNIX) as server:
        os.mkfifo(pad / "a") if kind == "fifo" else server.bind(str(pad / "a"))
        os.link(pad / "a", pad / "b")
        a, b = (pad / "a").stat(), (pad / "b").stat()
        assert (a.st_ino, a.st_nlink, b.st_nlink) == (b.st_ino, 2, 2)
        (pad / "a").unlink()
        assert ((pad / "b").stat().st_nlink, stat.S_IFMT(a.st_mode)) == (1, stat.S_IFMT(b.st_mode))
    with refused("ENOENT"):
        (pad / "a").stat()


@pytest.mark.parametrize("how", ["removed", "renamed", "replaced", "folder removed"])
def test_a_hard_link_outlives_the_names_that_go_in_the_store(common, how):
    pad = common.scratchpad(how.replace(" ", "-"))
    stored = common.store / "scratchpads/default" / pad.name
    (pad / "sub").mkdir()
    (pad / "sub/a").write_text("text")
    os.link(pad / "sub/a", pad / "sub/b")
    os.link(pad / "sub/a", pad / "kept")
    for path in (stored / "sub/a", stored / "sub/b"):
        path.rename(f"{path}.moved") if how == "renamed" else path.unlink()
        if how == "replaced":
            path.write_text("another")
    if how == "folder removed":
        (stored / "sub").rmdir()
        eventually(lambda: not (pad / "sub").exists())
    assert (pad / "kept").read_text() == "text"
    (pad / "kept").chmod(0o600)
    assert stat.S_IMODE((pad / "kept").stat().st_mode) == 0o600
