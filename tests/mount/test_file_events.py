"""A program that watches the mount hears of the changes that slotfs makes by itself."""

import pytest
from inotify_simple import INotify, flags

from fsmount import protocol
from fsmount.client.connection import connect
from policy.addresses import Address
from policy.learning.proposals import Edit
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
    before = (site.stored_notes / "memory.md").stat()
    site.slotfs("remember", "--slot", "notes", "second")
    hears("memory.md", flags.MODIFY)
    site.slotfs("forget", "--slot", "notes", "second")
    hears("memory.md", flags.MODIFY)
    assert (site.stored_notes / "memory.md").stat()[:7] == before[:7]
    assert len(contents(site.notes, "memory.md")[-1]) == before.st_size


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


def test_an_accepted_clean_up_is_heard(site, hears):
    for name in ("old.md", "edited.md"):
        (site.stored_notes / name).write_text("old")
    edits = [
        Edit("old.md", b"old", None),
        Edit("edited.md", b"old", b"new"),
        Edit("sub/new.md", None, b"new"),
    ]
    daemon = connect(str(site.store))
    assert daemon.ask(protocol.ApplyEdits(Address("shared/notes"), edits, "r1"))
    daemon.close()
    for name, event in {"old.md": flags.DELETE, "edited.md": flags.MODIFY, "sub": flags.CREATE}.items():
        hears(name, event)
    assert [(site.notes / name).read_text() for name in ("edited.md", "sub/new.md")] == ["new", "new"]
