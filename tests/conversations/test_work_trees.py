"""Conversations that took place in a work tree that has been removed."""

import shutil

import pytest

from tests.conversations.homes import Home, claude


def git(site, *words, cwd="shop"):
    author = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    return site.call(["git", *author, *words], cwd=site.root / cwd).stdout.strip()


@pytest.fixture
def files(site):
    """Beside a repository `shop`, which slotfs has not seen yet."""
    site.call(["git", "init", "-q", "-b", "main", site.root / "shop"])
    git(site, "commit", "-q", "--allow-empty", "-m", "first")
    git(site, "remote", "add", "origin", "git@example.com:acme/shop.git")
    (home := Home(site.root)).store.anchor.close()
    return home


def imported(site):
    return [page.partition("/")[0] for page in site.json("import", cwd=site.root / "shop")["new"]]


def test_slotfs_has_seen_it(site, files):
    git(site, "worktree", "add", "-q", "--detach", tree := site.root / "far/a")
    site.slotfs("remember", "A fact", cwd=tree)
    files.claude(claude("Hello", cwd=f"{tree}/src", timestamp=None))
    git(site, "worktree", "remove", tree)
    assert imported(site) == ["shop"]


def test_git_still_lists_it(site, files):
    git(site, "worktree", "add", "-q", "--detach", tree := site.root / "far/a")
    files.claude(claude("Hello", cwd=str(tree)))
    shutil.rmtree(tree)
    assert imported(site) == ["shop"]


@pytest.mark.parametrize(("branch", "missions"), [("refunds", ["shop"]), ("main", []), ("other", [])])
def test_its_branch_was_merged_and_deleted(site, files, branch, missions):
    git(site, "worktree", "add", "-q", "-b", "refunds", tree := site.root / "far/a")
    git(site, "commit", "-q", "--allow-empty", "-m", "second", cwd=tree)
    for words in (["merge", "refunds"], ["worktree", "remove", tree], ["branch", "-d", "refunds"]):
        git(site, *words)
    files.claude(claude("Hello", cwd=str(tree), gitBranch=branch))
    assert imported(site) == missions


@pytest.mark.parametrize(("name", "missions"), [("shop", ["shop", "shop"]), ("workshop", [])])
def test_one_transcript_names_the_remote_for_all_in_that_folder(site, files, name, missions):
    git(site, "branch", "refunds")
    known = {"repository_url": f"https://example.com/acme/{name}", "branch": "refunds"}
    meta = {"type": "session_meta", "payload": {"id": "a", "cwd": f"{site.root}/gone", "git": known}}
    files.append(".codex/sessions/a.jsonl", meta, {"type": "message", "role": "user", "content": "Hello"})
    files.claude(claude("Hello", cwd=f"{site.root}/gone"))
    assert imported(site) == missions


def test_a_branch_that_two_projects_have_decides_nothing(site, files):
    site.call(["git", "init", "-q", "-b", "refunds", site.root / "bank"])
    git(site, "commit", "-q", "--allow-empty", "-m", "another", cwd="bank")
    site.slotfs("init", cwd=site.root / "bank")
    git(site, "branch", "refunds")
    files.claude(claude("Hello", cwd=f"{site.root}/gone", gitBranch="refunds"))
    assert imported(site) == []
