import mmap
import os

import pytest

from tests.support.site import append, eventually, refused

OVER = "x" * 8193


def shows(slot):
    listed = "_WARNINGS.md" in os.listdir(slot)
    assert listed == (slot / "_WARNINGS.md").exists()
    return listed


def by_rename(path, size):
    path.with_suffix(".tmp").write_text("x" * size)
    path.with_suffix(".tmp").rename(path)


def by_mapping(path, size):
    with open(path, "r+b") as file:
        file.truncate(size)
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped[-1] = 65


ROUTES = {
    "write": lambda path, size: path.write_text("x" * size),
    "rename": by_rename,
    "truncate": os.truncate,
    "mmap": by_mapping,
}


@pytest.mark.parametrize("route", ROUTES)
def test_it_appears_and_clears_at_once(site, route):
    note = site.notes / "a.md"
    note.write_text("x" * 8192)
    assert not shows(site.notes)
    ROUTES[route](note, 8193)
    assert shows(site.notes)
    assert note.stat().st_size == 8193
    ROUTES[route](note, 8192)
    assert not shows(site.notes)


def test_by_append_removal_and_restore(site):
    note = site.notes / "a.md"
    note.write_text("x" * 8192)
    append(note, "x")
    assert shows(site.notes)
    note.rename(site.notes / "a.txt")
    assert not shows(site.notes)
    (site.notes / "a.txt").rename(note)
    assert shows(site.notes)
    note.unlink()
    assert not shows(site.notes)
    assert "8193 bytes" in site.slotfs("restore", note).stderr
    assert shows(site.notes)


def test_by_a_change_in_the_store(site):
    assert not shows(site.notes)
    (site.stored_notes / "a.md").write_text(OVER)
    eventually(lambda: "_WARNINGS.md" in os.listdir(site.notes))
    (site.stored_notes / "a.md").write_text("short")
    eventually(lambda: "_WARNINGS.md" not in os.listdir(site.notes))


def test_it_shows_everywhere(site):
    (site.memory / "memory.md").write_text(OVER)
    wanted = "missions/default/memory.md is 8193 bytes, over the limit of 8192. Ask the user to prune it."
    for page in (
        "_WARNINGS.md",
        ".slot/status",
        ".slot/remember",
        "../../README.md",
        "../../context/default.md",
    ):
        assert wanted in (site.memory / page).read_text(), page
    assert wanted.replace("Ask the user to prune", "Prune") in site.slotfs("status").stdout
    assert wanted in site.run("true").stderr
    assert [(w["slot"], w["path"], w["size"]) for w in site.json("status")["warnings"]] == [
        ("missions/default", "memory.md", 8193)
    ]
    assert not (site.store / "memories/mission/default/_WARNINGS.md").exists()


def test_only_matching_memory_files_count(site):
    pad = site.scratchpad()
    (site.notes / "deep").mkdir()
    for path in (site.notes / "deep/a.md", site.notes / "a.txt", pad / "memory.md"):
        path.write_text(OVER)
    assert not shows(site.notes)
    assert not shows(pad)
    site.configure('policy "shared/notes" {\n warn = ["deep/**"]\n inject = ["/a.txt"]\n warn_at = "1KiB"\n}')
    assert [(w["path"], w["limit"]) for w in site.status()["warnings"]] == [
        ("a.txt", 1024),
        ("deep/a.md", 1024),
    ]


def test_deleting_dismisses_it_until_the_next_change(site):
    (site.notes / "a.md").write_text(OVER)
    (site.notes / "_WARNINGS.md").unlink()
    assert not shows(site.notes)
    assert len(site.status()["warnings"]) == 1
    append(site.notes / "a.md", "x")
    assert shows(site.notes)


@pytest.mark.parametrize("size", [1, 8193], ids=["no warning", "warning"])
def test_its_name_cannot_be_written(site, size):
    (site.notes / "a.md").write_text("x" * size)
    (site.notes / "b").touch()
    page = site.notes / "_WARNINGS.md"
    for attempt in (
        lambda: page.write_text(""),
        lambda: append(page, "x"),
        lambda: (site.notes / "b").rename(page),
    ):
        with refused("EPERM"):
            attempt()


def test_a_real_file_of_that_name_wins(site):
    (site.stored_notes / "_WARNINGS.md").write_text("mine")
    (site.notes / "a.md").write_text(OVER)
    assert sorted(os.listdir(site.notes)) == ["_WARNINGS.md", "a.md"]
    assert (site.notes / "_WARNINGS.md").read_text() == "mine"
