"""What a GTK file manager or editor does, by way of the library that they do it with."""

import os
import re

from tests.support.history import contents


def attributes(site, *arguments):
    return dict(re.findall(r"^ +([\w:-]+): (.*)$", site.call(["gio", "info", *arguments]).stdout, re.M))


def test_create_save_rename_drag_and_open_an_old_version(site):
    site.sh(
        "gio mkdir missions/default/drafts; cd missions/default/drafts; echo one | gio save a.md;"
        "echo two | gio save --backup a.md; gio remove a.md~; echo three | gio save a.md;"
        " gio rename a.md b.md;"
        "gio copy b.md c.md; gio move c.md ../../../shared/notes/",
        cwd=site.tree,
    )
    assert site.call(["gio", "list", site.memory / "drafts", site.notes]).stdout.split() == ["b.md", "c.md"]
    assert contents(site.memory, "drafts/a.md") == [b"one\n", b"two\n", b"three\n"]
    oldest = min(
        (site.tree / "history/missions/default/drafts/a.md").iterdir(),
        key=lambda path: path.stat().st_mtime_ns,
    )
    assert site.call(["gio", "cat", oldest]).stdout == "one\n"
    assert (
        attributes(site, oldest)["standard::content-type"]
        == attributes(site, site.notes / "c.md")["standard::content-type"]
    )


def test_trash_is_refused_and_deletion_can_be_undone(site):
    (site.notes / "a.md").write_text("kept")
    assert attributes(site, site.notes / "a.md")["access::can-trash"] == "FALSE"
    site.call(["gio", "trash", site.notes / "a.md"], status=1)
    site.run(f"gio trash /slots/notes/a.md || mkdir /slots/notes/.Trash-{os.getuid()}", status=1)
    assert os.listdir(site.notes) == ["a.md"]
    site.call(["gio", "remove", site.notes / "a.md"])
    site.slotfs("restore", site.notes / "a.md")
    assert (site.notes / "a.md").read_text() == "kept"


def test_it_shows_what_is_read_only_and_how_much_room_there_is(site):
    (site.memory / "lessons.md").write_text("x")
    writable = {
        path: attributes(site, site.tree / path)["access::can-write"] == "TRUE"
        for path in (
            ".",
            "README.md",
            "shared",
            "history/shared/notes/",
            "shared/notes",
            "missions/default/lessons.md",
        )
    }
    assert [path for path in writable if writable[path]] == ["shared/notes", "missions/default/lessons.md"]
    assert "can-write: FALSE" in site.run("gio info /slots/memory/lessons.md").stdout
    assert (
        attributes(site, "-f", site.tree)["filesystem::size"]
        == attributes(site, "-f", site.store)["filesystem::size"]
    )
