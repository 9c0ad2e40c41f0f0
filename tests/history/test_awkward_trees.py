"""Undo, restore, promote and remember among links, deep trees and interruptions."""

import os
import sys

import pytest

from tests.support.history import snapshot
from tests.support.mcp_client import connected
from tests.support.site import SLOTFS, eventually

DEEP = """
import os, sys
os.chdir(sys.argv[1])
for _ in range(1100):
    os.mkdir("deep"); os.chdir("deep")
open("leaf", "w").write("leaf")
"""


def test_no_link_of_an_agents_leads_the_owner_into_a_protected_path(site):
    lessons = site.memory / "lessons.md"
    lessons.write_text("- reviewed\n")
    site.run(
        "cd /slots/memory; mkdir -p e/skills; echo planted | tee e/{lessons,skills/s}.md $TMPDIR/lessons.md",
        "--id",
        "plant",
    )
    site.run("rm -r /slots/memory/e/*", "--id", "remove")
    site.run("cd /slots/memory; rmdir e; ln -s . e; ln -sf lessons.md memory.md; ln -s skills s")
    assert "a file or a symlink stands" in site.slotfs("undo", "--run", "remove", "--yes", status=1).stderr
    site.slotfs("restore", "missions/default/e/lessons.md", status=1)
    assert "leads to the protected lessons.md" in site.slotfs("remember", "x", status=1).stderr
    for destination in ("e/lessons.md", "e", "s", "e/skills/new/s.md"):
        arguments = ("scratchpads/default/plant/lessons.md", f"missions/default/{destination}", "--overwrite")
        assert "leads to the protected" in site.slotfs("promote", *arguments, status=1).stderr
    assert (lessons.read_text(), os.listdir(site.memory / "skills")) == ("- reviewed\n", [])
    site.slotfs("promote", "scratchpads/default/plant/lessons.md", "missions/default/e/fine.md")
    assert (site.memory / "fine.md").read_text() == "planted\n"


def test_a_tree_past_path_max_is_promoted_undone_and_restored(site):
    site.slotfs("run", "--id", "deep", sys.executable, "-c", DEEP, "/slots/scratchpad")
    site.run("slotfs promote scratchpad/deep notes; ln -s loop /slots/notes/loop", "--id", "deep")
    with connected(site, "mcp") as client:
        assert "deep/leaf" in client.ok("file_search", slot="notes", pattern="leaf")
        client.ok("file_create", slot="memory", path="d/" * 1050 + "f", content="x")
    site.slotfs("undo", "--run", "deep", "--yes")
    assert os.listdir(site.notes) == []
    site.slotfs("restore", "shared/notes/deep")
    assert site.sh("find . -name leaf -execdir cat {} +", cwd=site.notes).stdout == "leaf"
    site.sh("rm -rf ~/data/store/{memories,scratchpads}/*/*/{deep,d,deep/deep}")  # pytest cannot.


def test_a_listing_is_tidied_before_its_limit_and_a_runs_changes_never(site):
    site.run("cd /slots/notes; echo a >a.md; echo b >'#42.md'", "--id", "r")
    assert [row["path"] for row in site.json("log", "-n", "1")] == ["a.md"]
    assert [row["path"] for row in site.json("log", "--run", "r")] == ["#42.md", "a.md"]
    assert "#42.md" in site.slotfs("diff", "--run", "r").stdout
    assert len(site.json("runs", "r")["changes"]) == 2


def test_an_agent_cannot_lock_a_slot_and_a_folders_mode_comes_back_exactly(site):
    for slot in ("notes", "scratchpad"):
        assert "not permitted" in site.run(f"chmod 000 /slots/{slot}", status=1).stderr
    site.sh("mkdir d; touch d/f; chmod 555 d", cwd=site.notes)
    site.run("chmod 755 /slots/notes/d; rm -r /slots/notes/d", "--id", "r")
    site.slotfs("undo", "--run", "r", "--yes")
    assert site.sh("stat -c %a d; ls d", cwd=site.notes).stdout == "555\nf\n"


@pytest.mark.parametrize("keeper_dies", [False, True])
def test_what_an_interrupted_promote_has_staged_is_cleared(site, keeper_dies):
    source = site.plant_scratchpad("pad", days_old=0) / "many"
    source.mkdir()
    for number in range(300):
        (source / str(number)).write_text("x")
    promoting = site.spawn(SLOTFS, "promote", "scratchpads/default/pad/many", "shared/notes")
    eventually(lambda: list(site.stored_notes.glob(".slotfs-staging-*/*")), pause=0)
    assert os.listdir(site.notes) == []
    site.kill() if keeper_dies else site.crash()
    assert promoting.wait(60) == keeper_dies
    site.mount()
    assert os.listdir(site.stored_notes) == ([] if keeper_dies else ["many"])
    assert len(list(site.notes.glob("*/*"))) == (0 if keeper_dies else 300)


def test_no_mode_that_a_run_leaves_keeps_it_from_being_undone(site):
    site.sh("mkdir e; echo good | tee g e/k", cwd=site.notes)
    before = snapshot(site.notes)
    site.run(
        "cd /slots/notes; mkdir d n; echo bad | tee g e/k d/f n/f; chmod 555 d; chmod 000 g e n", "--id", "r"
    )
    assert "-bad\n+good\n" in site.slotfs("undo", "--run", "r", "--yes").stdout
    assert snapshot(site.notes) == before


def test_a_removal_is_restored_whole_though_its_author_changed_files_on_the_way(site):
    site.sh("mkdir d; touch d/{1..5}", cwd=site.notes)
    site.run("cd /slots/notes; rm d/1; chmod 600 d/2; rm d/2; echo x >>d/3; rm -r d")
    site.slotfs("restore", "shared/notes/d")
    assert sorted(os.listdir(site.notes / "d")) == list("12345")


def test_undoing_an_append_without_a_newline_adds_none(site):
    (site.notes / "a").write_text("a")
    for letter in "bc":
        site.run(f"printf {letter} >>/slots/notes/a", "--id", letter)
    site.slotfs("undo", "--run", "b", "--yes")
    assert (site.notes / "a").read_text() == "ac"
