"""A `.git` folder inside a memory comes back too, and never as a broken repository."""

import pytest

from tests.support.history import snapshot

COMMIT = "git add -A; git commit -qm"


@pytest.fixture
def repo(site):
    site.sh(f"git init -q; echo one > a.md; {COMMIT} one", cwd=site.notes)
    return site


def subjects(site):
    return site.sh("git fsck --strict >&2; git log --format=%s", cwd=site.notes).stdout.split()


@pytest.mark.parametrize(
    "work", ["rm -rf .git", "mv .git gone; rm -rf gone", "echo junk > .git/HEAD; rm -r .git/refs"]
)
def test_an_undo_brings_it_back(repo, work):
    before = snapshot(repo.stored_notes)
    repo.run(f"cd /slots/notes; {work}", "--id", "r")
    repo.slotfs("undo", "--run", "r", "--yes")
    assert snapshot(repo.stored_notes) == before


@pytest.mark.parametrize("named", ["shared/notes", "shared/notes/.git"])
def test_a_restore_brings_back_one_that_was_made_outside(site, named):
    site.sh(f"git init -q; echo one > a.md; {COMMIT} one", cwd=site.stored_notes)
    before = snapshot(site.stored_notes)
    site.sh("rm -rf .git", cwd=site.notes)
    site.slotfs("restore", named)
    assert snapshot(site.stored_notes) == before


def test_what_git_deleted_itself_does_not_come_back_with_a_folder(repo):
    repo.sh("rm a.md; git gc -q", cwd=repo.notes)
    before = snapshot(repo.stored_notes / ".git")
    repo.slotfs("restore", "shared/notes")
    assert (repo.notes / "a.md").read_text() == "one\n"
    assert snapshot(repo.stored_notes / ".git") == before


def test_an_undo_takes_back_a_commit_and_a_new_repository(repo):
    repo.run(f"cd /slots/notes; echo two > a.md; {COMMIT} two; git gc -q; git init -q new", "--id", "r")
    repo.slotfs("undo", "--run", "r", "--yes")
    assert subjects(repo) == ["one"]
    assert repo.sh("git status --short; ls", cwd=repo.notes).stdout == "a.md\n"


@pytest.mark.parametrize("where", ["notes", "stored_notes"])
def test_a_repository_that_has_moved_on_stays_whole(repo, where):
    repo.run(f"cd /slots/notes; echo two > a.md; {COMMIT} two", "--id", "r")
    repo.sh(f"echo other > b.md; {COMMIT} three", cwd=getattr(repo, where))
    before = snapshot(repo.stored_notes / ".git")
    assert list(repo.json("undo", "--run", "r", "--yes", status=1)["refused"]) == ["shared/notes/.git"]
    assert snapshot(repo.stored_notes / ".git") == before
    assert (repo.notes / "a.md").read_text() == "one\n"


def test_its_files_are_listed_only_when_asked_for(repo):
    assert {version["path"] for version in repo.json("log", "shared/notes")} == {".git", "a.md"}
    assert ".git/" not in repo.slotfs("diff").stdout
    paths = {version["path"] for version in repo.json("log", "shared/notes/.git")}
    assert ".git/HEAD" in paths
    assert not [path for path in paths if path.endswith(".lock") or "tmp_" in path]


def test_redact_names_a_deleted_repository_and_can_drop_it(repo):
    repo.sh("rm -rf .git", cwd=repo.notes)
    repo.sh("git init -q other; rm -rf other", cwd=repo.memory)
    said = repo.slotfs("redact", "--text", "-", "--yes", input="swordfish").stderr
    assert "slotfs redact shared/notes/.git" in said
    repo.slotfs("redact", "shared/notes/.git", "--yes")
    assert "notes/.git" not in repo.slotfs("redact", "--text", "-", "--yes", input="swordfish").stderr
    repo.slotfs("restore", "missions/default/other")
