import json
import os

from tests.support.site import eventually, refused


def test_the_levels_above_the_slots(site):
    listing = site.sh("find . -mindepth 1 -not -path './missions/*/*' | sort", cwd=site.tree).stdout
    assert listing.replace("./", "").split() == [
        "README.md",
        *("activity", "activity/default.md", "activity/empty.md", "activity/reader.md"),
        *("context", "context/default.md", "context/empty.md", "context/reader.md"),
        *("history", "history/missions", "history/missions/default"),
        *("history/shared", "history/shared/me", "history/shared/notes", "history/shared/private"),
        *("missions", "missions/default", "scratchpads", "scratchpads/default"),
        *("shared", "shared/me", "shared/notes", "shared/private"),
    ]
    assert "`shared/notes/`: Team notes" in (site.tree / "README.md").read_text()


def test_they_are_read_only(site):
    for attempt in (
        (site.tree / "new").mkdir,
        (site.tree / "shared/new").mkdir,
        (site.tree / "scratchpads/default/file").touch,
        (site.tree / "README.md").unlink,
        site.notes.rmdir,
        lambda: (site.tree / "README.md").write_text(""),
        lambda: site.notes.rename(site.tree / "shared/other"),
        lambda: (site.notes / ".slot/status").write_text(""),
    ):
        with refused("EROFS"):
            attempt()


def test_the_control_folder_opens_but_is_not_listed(site):
    assert os.listdir(site.notes) == []
    assert os.listdir(site.notes / ".slot") == ["history", "propose", "remember", "status"]
    assert "Team notes" in (site.notes / ".slot/status").read_text()


def test_mkdir_starts_a_scratchpad_and_rm_ends_it(site):
    pad, record = site.scratchpad(), site.store / "scratchpads/default/pad/.squadron-run.json"
    fields = json.loads(record.read_text())
    assert (fields["mission"], fields["mission_id"], fields["cleanup_days"]) == ("default", "pad", 7)
    assert os.listdir(pad) == []
    assert not (pad / record.name).exists()
    (pad / "a").write_text("{}")
    for attempt in ((pad / record.name).touch, lambda: (pad / "a").rename(pad / record.name)):
        with refused("EPERM"):
            attempt()
    assert json.loads(record.read_text()) == fields
    with refused("ENOTEMPTY"):
        pad.rmdir()
    site.call(["rm", "-r", pad])
    assert os.listdir(pad.parent) == os.listdir(record.parent.parent) == []


def test_content_changed_in_the_store_shows_at_the_next_open(site):
    (site.notes / "a").write_text("first")
    for text in ("other", "much longer than before", "tiny"):
        (site.notes / "a").read_text()
        (site.stored_notes / "a").write_text(text)
        assert (site.notes / "a").read_text() == text
    (site.stored_notes / "b").write_text("replaced")
    (site.stored_notes / "b").rename(site.stored_notes / "a")
    assert (site.notes / "a").read_text() == "replaced"


def test_names_changed_in_the_store_follow(site):
    (site.notes / "d").mkdir()
    (site.notes / "d/old").write_text("x")
    assert not (site.notes / "d/new").exists()
    (site.stored_notes / "d/old").rename(site.stored_notes / "d/new")
    eventually(lambda: (site.notes / "d/new").exists() and not (site.notes / "d/old").exists())


def test_nothing_is_left_behind_by_work(site):
    def usage():
        status = site.status()
        return status["handles"], status["inodes"]

    pad = site.scratchpad()
    os.listdir(site.notes)
    before, descriptors = usage(), site.count_descriptors()
    for slot in (site.notes, pad):
        site.sh("mkdir d; for n in {1..200}; do echo $n > d/$n; done; mv d e; cat e/*; rm -r e", cwd=slot)
    eventually(lambda: usage() == before)
    eventually(lambda: site.count_descriptors() < descriptors + 20)


def test_a_file_that_stays_open_follows_the_store_too(site):
    (site.notes / "a").write_bytes(b"a" * 8192)
    with open(site.notes / "a", "rb") as file:
        assert os.pread(file.fileno(), 4, 0) == b"aaaa"
        with open(site.stored_notes / "a", "r+b") as stored:
            stored.write(b"bbbb")
        eventually(lambda: os.pread(file.fileno(), 4, 0) == b"bbbb")


def test_a_file_just_written_is_read_from_the_kernels_cache(site):
    data = os.urandom(4 << 20)
    pad = site.scratchpad()
    (pad / "a").write_bytes(data)
    before = site.bytes_read_by_daemon()
    assert (pad / "a").read_bytes() == data
    assert site.bytes_read_by_daemon() - before < len(data) / 2
