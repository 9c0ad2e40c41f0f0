"""A program that watches the mount hears of the changes that slotfs makes by itself."""

import pytest
from inotify_simple import INotify, flags

from tests.support.history import contents
from tests.support.site import eventually


@pytest.fixture
def hears(site):
    with INotify() as inotify:
        inotify.add_watch(site.notes, flags.CREATE | flags.MODIFY | flags.DELETE)
        heard = set()

        def wait_for(name, event):
            def has_come():
                heard.update((one.name, one.mask & ~flags.ISDIR) for one in inotify.read(timeout=0))
                return (name, event) in heard

            eventually(has_come)
            heard.remove((name, event))

        yield wait_for


def test_remember_and_forget_are_heard(site, hears):
    (site.notes / "memory.md").unlink(missing_ok=True)
    (site.notes / ".slot/remember").write_text("first")
    hears("memory.md", flags.CREATE)
    hears("memory.md", flags.MODIFY)
    before = (site.stored_notes / "memory.md").read_bytes()
    site.slotfs("remember", "--slot", "notes", "second")
    hears("memory.md", flags.MODIFY)
    site.slotfs("forget", "--slot", "notes", "second")
    hears("memory.md", flags.MODIFY)
    assert (site.stored_notes / "memory.md").read_bytes() == before
    assert contents(site.notes, "memory.md")[-1] == before


def test_the_page_of_warnings_is_heard(site, hears):
    (site.notes / "long.md").write_text("x" * 9000)
    hears("_WARNINGS.md", flags.CREATE)
    hears("_WARNINGS.md", flags.MODIFY)
    (site.stored_notes / "longer.md").write_text("x" * 9001)
    hears("_WARNINGS.md", flags.MODIFY)
    assert "longer.md" in (site.notes / "_WARNINGS.md").read_text()
    (site.notes / "long.md").unlink()
    (site.notes / "longer.md").unlink()
    hears("_WARNINGS.md", flags.DELETE)


def test_an_undo_is_heard(site, hears):
    for name in ("gone.md", "edited.md"):
        (site.stored_notes / name).write_text("old")
    site.run("cd /slots/notes; rm gone.md; echo new | tee edited.md new.md; mkdir sub", "--id", "r")
    events = {"gone.md": flags.DELETE, "edited.md": flags.MODIFY, "new.md": flags.CREATE, "sub": flags.CREATE}
    for name, event in events.items():
        hears(name, event)
    site.slotfs("undo", "--run", "r", "--yes")
    events = {"gone.md": flags.CREATE, "edited.md": flags.MODIFY, "new.md": flags.DELETE, "sub": flags.DELETE}
    for name, event in events.items():
        hears(name, event)
    assert {path.name: path.read_text() for path in site.notes.iterdir()} == {
        "gone.md": "old",
        "edited.md": "old",
    }
