import contextlib
import os
import socket
import stat
import sys
import threading

import pytest

from backends.anchor import RENAME_EXCHANGE, closing, rename
from tests.support.site import eventually, refused


@pytest.fixture
def outside(site):
    """A folder beside the store, whose file must stay unread and unchanged."""
    folder = site.root / "outside"
    folder.mkdir()
    (folder / "secret").write_text("secret")
    os.utime(folder / "secret", ns=(0, 10**9))  # With so old an access time, any read would update it.
    yield folder
    assert os.listdir(folder) == ["secret"]
    assert ((folder / "secret").stat().st_atime_ns, (folder / "secret").stat().st_mtime_ns) == (0, 10**9)
    assert (folder / "secret").read_text() == "secret"


def test_links_that_stay_inside_work(site):
    for slot in (site.notes, site.scratchpad()):
        (slot / "a/b").mkdir(parents=True)
        (slot / "top").write_text("top")
        (slot / "a/b/up").symlink_to("../../top")
        (slot / "down").symlink_to("a/b/up")
        assert (slot / "down").read_text() == "top"
    (slot / "absolute").symlink_to(slot / "top")
    assert (slot / "absolute").read_text() == "top"


def test_links_that_leave_cannot_be_made(site, outside):
    pad = site.scratchpad()
    for slot in (site.notes, pad):
        (slot / "a").mkdir()
        for target in (outside / "secret", "../../private", "b/../../..", f"{pad}/..", f"{pad}2/x"):
            with refused("EPERM"):
                (slot / "a/link").symlink_to(target)
    with refused("EPERM"):
        (site.notes / "link").symlink_to(site.notes / "a")
    assert "leads out of its slot" in (site.notes / ".slot/status").read_text()


def test_planted_links_are_listed_but_not_followed(site, outside):
    pad = site.scratchpad()
    for slot, stored in ((site.notes, site.stored_notes), (pad, site.store / "scratchpads/default/pad")):
        (stored / "file").symlink_to(outside / "secret")
        (stored / "folder").symlink_to(outside)
        assert sorted(os.listdir(slot)) == ["file", "folder"]
        for attempt in ((slot / "file").read_text, (slot / "file").readlink, (slot / "folder/new").touch):
            with refused("EACCES"):
                attempt()
        with refused("EACCES"):
            (slot / "file").write_text("changed")
        (slot / "file").unlink()


def test_a_planted_link_does_not_feed_the_context_or_take_a_bullet(site, outside):
    (site.stored_notes / "memory.md").symlink_to(outside / "secret")
    (site.stored_notes / "skills").symlink_to(outside)
    assert "> " not in site.slotfs("context").stdout
    site.slotfs("remember", "x", "--slot", "notes", status=1)


def test_a_link_moved_up_stops_working(site):
    (site.notes / "a/b").mkdir(parents=True)
    (site.tree / "shared/private/x").write_text("private")
    (site.notes / "a/b/link").symlink_to("../../private/x")
    (site.notes / "a/b").rename(site.notes / "b")
    with refused("EACCES"):
        (site.notes / "b/link").read_text()


def test_a_scratchpad_may_link_to_a_public_program_and_a_sandbox_to_anything(site, outside):
    pad = site.scratchpad()
    (pad / "true").symlink_to("/bin/true")
    site.call([pad / "true"])
    with refused("EPERM"):
        (site.notes / "true").symlink_to("/bin/true")
    assert "root" in site.run("ln -s /etc/passwd $TMPDIR/users; cat $TMPDIR/users", "--id", "pad").stdout
    with refused("EACCES"):
        (pad / "users").read_text()


def test_renames_and_hard_links_stay_in_their_slot(site):
    pad = site.scratchpad()
    (pad / "a").write_text("a")
    for attempt in (os.rename, os.link):
        for destination in (site.notes, site.scratchpad(attempt.__name__)):
            with refused("EXDEV"):
                attempt(pad / "a", destination / "a")
    site.call(["mv", pad / "a", site.notes])
    assert (os.listdir(pad), (site.stored_notes / "a").read_text()) == ([], "a")


def test_only_scratchpads_hold_hard_links_fifos_and_sockets(site):
    def bind(path):
        with socket.socket(socket.AF_UNIX) as listener, contextlib.chdir(path.parent):
            listener.bind(path.name)

    pad = site.scratchpad()
    makers = {"link": lambda path: os.link(path.with_name("a"), path), "fifo": os.mkfifo, "socket": bind}
    (pad / "a").write_text("a")
    (site.notes / "a").write_text("a")
    for name, make in makers.items():
        make(pad / name)
        with refused("EPERM"):
            make(site.notes / name)
    assert (pad / "a").samefile(pad / "link")
    assert (pad / "a").stat().st_nlink == 2
    assert (pad / "fifo").is_fifo()
    assert (pad / "socket").is_socket()
    (pad / "a").unlink()
    assert (pad / "link").read_text() == "a"


def test_no_devices_and_no_setuid(site):
    for slot in (site.notes, site.scratchpad()):
        with refused("EPERM"):
            os.mknod(slot / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    flags = os.statvfs(site.tree).f_flag
    assert flags & os.ST_NOSUID
    assert flags & os.ST_NODEV


def test_a_slot_whose_folder_is_a_link_is_not_served(site, outside):
    site.stored_notes.rmdir()
    site.stored_notes.symlink_to(outside)
    eventually(lambda: not site.notes.exists())
    with refused("ENOENT"):
        (site.notes / "secret").read_text()
    assert os.listdir(site.notes.parent) == ["me", "private"]
    assert "not a real folder" in site.status()["problems"][0]


SWAPPER_VICTIM = """
import contextlib, os, sys
done = n = 0
# For a while the kernel may trust that `d` is the link, and then nothing gets through.
while (n := n + 1) < 3000 or done <= 20:
    for step in (
        lambda: sys.exit("leaked") if open("d/secret").read() == "secret" else None,
        lambda: open("d/secret", "w").write("mine"),
        lambda: os.chmod("d/secret", 0o600),
        lambda: os.rename("d/secret", "d/moved"),
    )[: 2 + 2 * (n % 2)]:
        with contextlib.suppress(OSError):
            step()
            done += 1
print(done)
"""


@pytest.mark.parametrize("slot", ["shared/notes", "scratchpads/default/pad"])
def test_a_folder_swapped_for_a_link_again_and_again(site, outside, slot):
    site.scratchpad()
    stored = site.stored_notes if slot == "shared/notes" else site.store / slot
    (stored / "d").mkdir()
    (stored / "trap").symlink_to(outside)
    stop, swaps = threading.Event(), []

    def swap():
        with closing(os.open(stored, os.O_PATH)) as fd:
            while not stop.wait(0.0001):
                swaps.append(rename(fd, "d", fd, "trap", RENAME_EXCHANGE))

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        succeeded = int(site.call([sys.executable, "-c", SWAPPER_VICTIM], cwd=site.tree / slot).stdout)
    finally:
        stop.set()
        swapper.join()
    assert succeeded > 20
    assert len(swaps) > 100
