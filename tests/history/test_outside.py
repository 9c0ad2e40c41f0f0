"""Versions for what is changed past the mount."""

import shutil

from tests.support.history import contents, snapshot
from tests.support.site import append, eventually


def actions(site, path):
    return [version["action"] for version in site.json("log", f"shared/notes/{path}")]


def test_a_vault_gets_history(unmounted):
    site, vault = unmounted, unmounted.root / "vault"
    for name, text in {"a.md": "a", "sub/b.md": "b", "sub/deep/c.md": "c", ".git/HEAD": "ref"}.items():
        (vault / name).parent.mkdir(parents=True, exist_ok=True)
        (vault / name).write_text(text)
    (vault / "large").write_bytes(bytes(2000))
    rules = "policy { history_max_file = 1000 }\n"
    rules += f'backend "shared/notes" {{\n type = "directory"\n path = "{vault}"\n}}'
    site.configure(rules).mount()
    eventually(lambda: all(contents(site.notes, name) for name in ("a.md", "sub/b.md", "sub/deep/c.md")))
    assert contents(site.notes, ".git/HEAD") == []
    assert not (site.store / ".slotfs/history.db-large").exists()

    (vault / "a.tmp").write_text("saved by rename")
    (vault / "a.tmp").replace(vault / "a.md")
    (vault / "new/er").mkdir(parents=True)
    (vault / "new/er/d.md").write_text("d")
    eventually(lambda: contents(site.notes, "a.md") == [b"a", b"saved by rename"])
    eventually(lambda: contents(site.notes, "new/er/d.md") == [b"d"])

    before = snapshot(vault)
    (vault / "a.md").unlink()
    shutil.move(vault / "sub", site.root / "trash")
    eventually(lambda: "delete" in actions(site, "sub/deep/c.md") and "delete" in actions(site, "a.md"))
    site.slotfs("restore", "shared/notes/a.md")
    site.slotfs("restore", "shared/notes/sub")
    assert snapshot(vault) == before


def test_what_changed_while_unmounted_is_met_once(site):
    (site.notes / "folder").mkdir()
    for name in ("same", "edited", "gone"):
        (site.notes / "folder" / name).write_text("old")
    site.slotfs("unmount")
    (site.stored_notes / "folder/edited").write_text("new")
    (site.stored_notes / "folder/gone").unlink()
    site.mount()
    eventually(lambda: contents(site.notes, "folder/edited") == [b"old", b"new"])
    assert (sorted(actions(site, "folder/gone")), actions(site, "folder/same")) == (
        ["create", "delete"],
        ["create"],
    )

    (site.notes / "folder").rename(site.notes / "moved")
    append(site.stored_notes / "moved/same", " and more")
    eventually(lambda: contents(site.notes, "moved/same")[-1] == b"old and more")


def test_an_undo_keeps_an_outside_edit_that_has_a_version(site):
    (site.notes / "a.md").write_text("one\n")
    site.run("echo two >> /slots/notes/a.md", "--id", "r1")
    append(site.stored_notes / "a.md", "three\n")
    eventually(lambda: "found" in actions(site, "a.md"))
    site.slotfs("undo", "--run", "r1", "--yes")
    assert (site.notes / "a.md").read_text() == "one\nthree\n"


def test_what_a_new_memory_starts_with_gets_a_version_once_it_changes(site):
    (site.stored_notes / "met").touch()
    (site.store / "memories/mission/default/met").touch()
    eventually(lambda: len(site.json("log")) == 2)
    starter = (site.memory / "memory.md").read_bytes()
    append(site.store / "memories/mission/default/memory.md", "- a fact\n")
    eventually(lambda: contents(site.memory, "memory.md") == [starter, starter + b"- a fact\n"])
