import contextlib
import os
import sqlite3
import sys

import pytest

from tests.support.history import contents, snapshot
from tests.support.site import append, refused

MAP = "import mmap; file = open('d/a.md', 'r+b'); mmap.mmap(file.fileno(), 0)[:3] = b'new'"
ROUTES = {
    "write": "printf new | dd of=d/a.md conv=notrunc status=none",
    "truncating open": "echo new > d/a.md",
    "truncate": "truncate -s 1 d/a.md",
    "mmap": f'{sys.executable} -c "{MAP}"',
    "rename over": "echo new > b; mv b d/a.md",
    "rename of a folder": "mv d e; echo new > e/a.md",
    "move into .git": "mkdir .git; mv d .git; rm -r .git",
    "delete": "rm d/a.md",
    "rm -rf": "rm -rf d",
}


@pytest.mark.parametrize("origin", ["mount", "store"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_leaves_a_way_back(common, origin, route):
    name = f"{origin} {route}"
    folder = (common.notes if origin == "mount" else common.stored_notes) / name
    (folder / "d").mkdir(parents=True)
    (folder / "d/a.md").write_text(f"precious {name}")
    common.sh(ROUTES[route], cwd=common.notes / name)
    common.slotfs("restore", f"shared/notes/{name}/d/a.md")
    assert (common.stored_notes / name / "d/a.md").read_text() == f"precious {name}"


def test_the_log_says_who_when_and_what(site):
    (site.notes / "a.md").write_text("one\n")
    site.run("echo two >> /slots/notes/a.md; echo x > /slots/memory/b", "--id", "r")
    (site.notes / "a.md").unlink()
    log = site.json("log", site.notes / "a.md")
    assert [(v["action"], v["author"], v["run"], v["size"]) for v in log] == [
        ("delete", "owner", None, 0),
        ("append", "agent", "r", 8),
        ("create", "owner", None, 4),
    ]
    assert [v["path"] for v in site.json("log", "--run", "r")] == ["b", "a.md"]
    assert site.json("log", site.stored_notes / "a.md", "-n", "1") == log[:1]
    assert f"{log[1]['time']}  run r" in site.slotfs("log").stdout
    assert "no run `nope`" in site.slotfs("log", "--run", "nope", status=1).stderr
    assert "keeps no versions" in site.slotfs("log", "scratchpads/default/r", status=1).stderr
    assert "not in a slot" in site.slotfs("log", "/etc", status=2).stderr


def test_diff(site):
    for text in ("one\ntwo\n", "one\n2\n", "one\n2\nthree"):
        (site.notes / "a.md").write_text(text)
    assert site.slotfs("diff", "shared/notes/a.md").stdout == (
        "--- shared/notes/a.md (version 2)\n+++ shared/notes/a.md (now)\n"
        "@@ -1,2 +1,3 @@\n one\n 2\n+three\n\\ No newline at end of file\n"
    )
    assert site.slotfs("diff", "shared/notes/a.md", "--version", "1", "--to", "2").stdout.endswith(
        "-two\n+2\n"
    )
    site.run("sed -i s/one/1/ /slots/notes/a.md", "--id", "r")
    assert "-one\n+1\n" in site.json("diff", "--run", "r")[0]["diff"]
    assert "no version 9" in site.slotfs("diff", "shared/notes/a.md", "--version", "9", status=1).stderr


@pytest.mark.parametrize(
    "save",
    [
        "sed -i s/old/new/ a.md",
        "echo new > a.md.tmp; mv a.md.tmp a.md",
        "vim -u NONE -i NONE -Nes -c 'set backupcopy=no writebackup backupskip=' -c s/old/new/ -c wq a.md",
        "vim -u NONE -i NONE -Nes -c 'set backupcopy=yes writebackup backupskip=' -c s/old/new/ -c wq a.md",
    ],
)
def test_an_editors_save_is_one_version_of_the_real_file(site, save):
    site.sh(f"echo old > a.md; {save}", cwd=site.notes)
    assert [(v["path"], v["action"]) for v in site.json("log")] == [("a.md", "write"), ("a.md", "create")]
    assert contents(site.notes, "a.md") == [b"old\n", b"new\n"]


def test_versions_can_be_browsed_but_not_changed(site):
    site.sh("mkdir d; echo one > d/a.md; echo two > d/a.md; rm -r d", cwd=site.notes)
    first, second = sorted((site.tree / "history/shared/notes/d/a.md").iterdir())
    assert (first.suffix, first.read_text(), second.read_text()) == (".md", "one\n", "two\n")
    for attempt in (first.unlink, lambda: first.write_text("")):
        with refused("EROFS"):
            attempt()
    site.slotfs("restore", "shared/notes/d/a.md", "--version", first.name)
    assert contents(site.notes, "d/a.md") == [b"one\n", b"two\n", b"one\n"]


def test_a_deleted_folder_comes_back_as_it_was(site):
    site.sh(
        "mkdir -p d/e/empty; echo gone > d/old; rm d/old; echo a > d/a; chmod 700 d/a; ln -s ../a d/e/link",
        cwd=site.notes,
    )
    before = snapshot(site.notes)
    site.sh("rm -rf d", cwd=site.notes)
    site.slotfs("restore", "shared/notes/d")
    assert snapshot(site.notes) == before


def test_a_folder_as_of_a_version(site):
    site.sh("mkdir d; echo 1 > d/a; echo 1 > d/b", cwd=site.notes)
    then = site.json("log")[0]["version"]
    site.sh("echo 2 > d/a; rm d/b; echo 2 > d/c", cwd=site.notes)
    site.slotfs("restore", "shared/notes/d", "--version", then)
    assert site.sh("cat d/a d/b d/c", cwd=site.notes).stdout == "1\n1\n2\n"


def database_size(site):
    site.slotfs("unmount")
    return sum(path.stat().st_size for path in site.store.glob(".slotfs/history.db*"))


def test_equal_contents_are_stored_once(site):
    data = os.urandom(200_000)
    for number in range(20):
        (site.notes / str(number)).write_bytes(data)
    assert database_size(site) < 2 * len(data)


def test_appends_cost_space_and_reading_in_proportion(site):
    line, before = "- one more line of a log that keeps growing\n", site.bytes_read_by_daemon()
    for _ in range(10_000):
        append(site.notes / "log", line)
    assert site.bytes_read_by_daemon() - before < 10_000 * 2000
    (site.notes / "log").unlink()
    assert contents(site.notes, "log")[-1] == line.encode() * 10_000
    assert len(site.json("log")) < 5
    assert database_size(site) < 10_000 * 300


def test_nothing_is_destroyed_that_cannot_be_saved(unmounted):
    site = unmounted.mount()
    site.expected_in_log.append("History cannot use")
    (site.stored_notes / "a").write_text("precious")
    (site.stored_notes / "b").write_text("other")
    with contextlib.closing(sqlite3.connect(site.store / ".slotfs/history.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        for attempt in ((site.notes / "a").unlink, lambda: (site.notes / "a").write_text("")):
            with refused("EIO"):
                attempt()
    assert (site.notes / "a").read_text() == "precious"
    assert "could not be saved" in (site.notes / ".slot/status").read_text()
    (site.notes / "a").unlink()
    assert contents(site.notes, "a") == [b"precious"]
