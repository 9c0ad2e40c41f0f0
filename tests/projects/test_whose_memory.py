"""Which project a folder is, on default settings."""

import json
import os
import shutil
import stat
import time
from datetime import UTC, datetime

import pytest

from policy.names import NO_MISSION
from tests.conversations.homes import claude


@pytest.fixture
def site(unmounted):
    unmounted.slotfs("mount")
    return unmounted


def repository(site, path, remote=""):
    site.sh(f"""git init -q ~/{path}; cd ~/{path}; git commit -q --allow-empty -m {os.urandom(8).hex()}
        mkdir -p src; [ -z '{remote}' ] || git remote add origin https://example.com/{remote}""")
    return site.root / path


def plain(site, path):
    (site.root / path).mkdir(parents=True)
    return site.root / path


def keep(site, folder, word):
    return site.slotfs("remember", word, cwd=folder)


def knows(site, folder):
    text = site.slotfs("context", cwd=folder).stdout
    return {word for word in ("zebra", "okapi", "walrus") if word in text}


@pytest.mark.parametrize("make", [repository, plain])
def test_a_folder_gets_its_mission_when_something_is_first_kept(site, make):
    shop, other = make(site, "shop"), make(site, "other")
    site.slotfs("remember", "--slot", "me", "walrus", cwd=shop)
    for command in (["recall", "walrus"], ["runs"], ["diff"], ["tidy"], ["status"], ["log"], ["inbox"]):
        site.slotfs(*command, cwd=shop)
    assert site.json("context", cwd=shop)["mission"] == NO_MISSION
    assert os.listdir(site.config) == ["slotfs.hcl"]
    assert "the mission shop" in keep(site, shop, "zebra").stderr
    assert knows(site, shop) == {"zebra", "walrus"}
    assert knows(site, other) == {"walrus"}
    assert "zebra" not in (site.tree / "missions/default/memory.md").read_text()


def test_a_repository_has_its_submodules_and_no_other_repository(site):
    repository(site, "lib")
    keep(site, shop := repository(site, "shop"), "zebra")
    site.sh("git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib", cwd=shop)
    site.sh(
        "git worktree add -q ../side; git -C ../side -c protocol.file.allow=always submodule -q update",
        cwd=shop,
    )
    assert knows(site, shop / "lib") == {"zebra"}
    assert knows(site, site.root / "side/lib") == {"zebra"}
    assert knows(site, repository(site, "shop/vendor/theirs")) == set()


def test_a_plain_folder_has_its_subfolders_only_after_init_and_never_a_repository(site):
    clients, acme = plain(site, "clients"), plain(site, "clients/acme")
    keep(site, clients, "zebra")
    assert knows(site, acme) == set()
    site.slotfs("init", cwd=clients)
    assert knows(site, acme) == {"zebra"}
    assert knows(site, repository(site, "clients/globex")) == set()


@pytest.mark.parametrize("script", ["true", "git init -q"])
def test_the_home_folder_takes_in_no_other(site, script):
    site.sh(f"cd; {script}; slotfs init; slotfs remember zebra")
    assert knows(site, site.root) == {"zebra"}
    assert knows(site, plain(site, "acme")) == set()


@pytest.mark.parametrize("retires", [False, True])
@pytest.mark.parametrize("make", [repository, plain])
def test_another_project_at_an_old_path_starts_empty(site, make, retires):
    keep(site, review := make(site, "review"), "zebra")
    if retires:
        site.slotfs("project", "--retire", cwd=review)
    shutil.rmtree(review)
    assert knows(site, make(site, "review")) == set()
    keep(site, review, "okapi")
    assert knows(site, review) == {"okapi"}
    site.slotfs("init", "review", cwd=review)
    assert knows(site, review) == {"zebra"}


def test_nor_does_it_get_the_conversations_that_took_place_there(site):
    keep(site, review := repository(site, "review", "acme"), "zebra")
    (transcript := site.root / ".claude/projects/any/old.jsonl").parent.mkdir(parents=True)
    transcript.write_text(json.dumps(claude("Acme will buy Initech", cwd=str(review))) + "\n")
    shutil.rmtree(review)
    assert site.json("import", cwd=repository(site, "review", "globex"))["new"] == []
    assert site.json("import", "--all")["new"][0].startswith("review/")


def converse_unseen(site, folder, word):
    (transcript := site.root / f".claude/projects/any/{word}.jsonl").parent.mkdir(parents=True, exist_ok=True)
    now = datetime.now(UTC).isoformat()
    transcript.write_text(json.dumps(claude(word, cwd=str(folder), timestamp=now)) + "\n")
    time.sleep(0.03)  # Files are dated by a clock that lags.


def imported(site, *options):
    pages = site.json("import", "--all", *options)["new"]
    return {word: page.partition("/")[0] for page in pages for word in ("zebra", "okapi") if word in page}


@pytest.mark.parametrize("make", [repository, plain])
@pytest.mark.parametrize("is_known", [False, True])
def test_nor_does_an_older_project_that_is_moved_there(site, make, is_known):
    globex, acme = make(site, "globex"), make(site, "acme")
    for folder in [acme, globex][: 1 + is_known]:
        keep(site, folder, "walrus")
    converse_unseen(site, acme, "zebra")
    site.sh("cd; mv acme old; mv globex acme")
    converse_unseen(site, acme, "okapi")
    keep(site, acme, "walrus")
    assert imported(site) == {"zebra": "acme", "okapi": site.json("context", cwd=acme)["mission"]}
    assert site.json("context", cwd=acme)["mission"] != "acme"


def test_nor_does_a_repository_where_a_work_tree_was(site):
    shop = repository(site, "shop")
    site.sh("git worktree add -q ../side", cwd=shop)
    keep(site, shop, "walrus")
    converse_unseen(site, site.root / "side", "zebra")
    site.sh("git worktree remove ../side", cwd=shop)
    converse_unseen(site, repository(site, "side"), "okapi")
    assert imported(site) == {"zebra": "shop", "okapi": "side"}


def test_a_conversation_from_before_the_repository_began_is_held_back(site):
    converse_unseen(site, review := repository(site, "review"), "zebra")
    shutil.rmtree(review)
    time.sleep(1)  # A commit is dated in seconds.
    converse_unseen(site, repository(site, "review"), "okapi")
    assert imported(site) == {"okapi": "review"}
    assert "older than the repository" in site.slotfs("import", "--all").stderr
    assert imported(site, "--trust", str(site.root / ".claude")) == {"zebra": "review"}


@pytest.mark.parametrize("make", [repository, plain])
def test_an_inner_project_keeps_its_memory_when_it_moves_inside_the_outer(site, make):
    outer, inner = make(site, "mono"), plain(site, "mono/api")
    site.slotfs("init", cwd=outer)
    site.slotfs("init", "api", cwd=inner)
    keep(site, outer, "zebra")
    keep(site, inner, "okapi")
    inner.rename(outer / "server")
    assert knows(site, plain(site, "mono/server/deep")) == {"okapi"}
    assert knows(site, plain(site, "mono/api")) == {"zebra"}


def test_a_project_is_found_again_after_another_has_taken_its_path(site):
    keep(site, review := repository(site, "review", "acme"), "zebra")
    review.rename(site.root / "acme")
    keep(site, repository(site, "review", "globex"), "okapi")
    assert knows(site, site.root / "acme") == {"zebra"}
    assert knows(site, review) == {"okapi"}


@pytest.mark.parametrize(
    "script",
    [
        "mv shop store; git -C store remote set-url origin https://example.com/store",
        "git clone -q shop store; git -C store remote set-url origin https://example.com/store; rm -rf shop",
        "cp -r shop copy; rm -rf shop; mv copy shop; ln -s shop store",
        "cd shop; git checkout -q --orphan new; git commit -q --allow-empty -m anew; ln -s shop ../store",
    ],
    ids=["renamed", "cloned under a new name", "restored from a backup", "history rewritten"],
)
def test_a_repository_keeps_its_memory(site, script):
    keep(site, repository(site, "shop", "shop"), "zebra")
    site.sh(f"cd; {script}")
    assert knows(site, site.root / "store") == {"zebra"}


def test_a_plain_folder_keeps_its_memory_when_it_moves_and_when_it_becomes_a_repository(site):
    keep(site, thesis := plain(site, "thesis"), "zebra")
    assert knows(site, thesis.rename(site.root / "book")) == {"zebra"}
    assert knows(site, repository(site, "book") / "src") == {"zebra"}


def test_a_store_that_was_restored_with_its_folders_knows_them(site):
    keep(site, thesis := plain(site, "thesis"), "zebra")
    site.stop()
    site.sh("cd; for one in thesis data; do cp -a $one copy; rm -r $one; mv copy $one; done")
    assert knows(site, thesis) == {"zebra"}


def test_a_block_that_the_user_wrote_holds_for_whatever_is_there(site):
    (site.config / "ci.hcl").write_text('project "default" { folders = ["~/build"] }')
    keep(site, build := repository(site, "build", "one"), "zebra")
    shutil.rmtree(build)
    assert knows(site, repository(site, "build", "two")) == {"zebra"}


def test_a_retired_project_comes_back_with_its_settings_also_elsewhere(site):
    keep(site, hr := repository(site, "hr"), "zebra")
    with open(site.config / "project-hr.hcl", "a") as file:
        file.write('policy "missions/hr" { read_only = true }\n')
    (site.config / "more.hcl").write_text('sandbox "hr" { network = false }\n')
    site.slotfs("project", "--retire", cwd=hr)
    assert knows(site, people := hr.rename(site.root / "people")) == set()
    assert "Read-only" in site.run("echo x >/slots/memory/a", cwd=people, status=1).stderr
    assert knows(site, people) == {"zebra"}
    assert sorted(os.listdir(site.config)) == ["more.hcl", "project-hr.hcl", "slotfs.hcl"]


def test_a_subfolder_with_a_name_is_a_project_in_every_work_tree_and_clone(site):
    mono = repository(site, "mono", "mono")
    site.sh(
        "touch src/a; git add .; git commit -qm a; git worktree add -q ../side; cp -r . ../clone", cwd=mono
    )
    keep(site, mono, "zebra")
    site.slotfs("init", "api", cwd=mono / "src")
    keep(site, mono / "src", "okapi")
    for top in ("mono", "side", "clone"):
        assert knows(site, site.root / top / "src") == {"okapi"}
        assert knows(site, site.root / top) == {"zebra"}


def test_with_a_broken_config_a_write_is_refused_and_goes_nowhere_else(site):
    site.expected_in_log.append("keeping the last good config")
    (bad := site.config / "bad.hcl").write_text("memory {")
    assert "broken config" in site.slotfs("remember", "zebra", status=2).stderr
    bad.unlink()
    keep(site, site.work, "okapi")
    assert knows(site, site.work) == {"okapi"}


def test_a_folder_of_the_mount_stands_for_the_project_that_it_shows(site):
    keep(site, shop := repository(site, "shop"), "zebra")
    keep(site, site.tree / "missions/shop/skills", "okapi")
    assert knows(site, shop) == {"zebra", "okapi"}
    assert "--mission" in site.slotfs("remember", "walrus", cwd=site.tree, status=2).stderr


def test_a_store_in_a_folder_that_was_there_before_is_made_private(unmounted):
    unmounted.store.mkdir(0o755, parents=True)
    unmounted.mount()
    assert stat.S_IMODE(unmounted.store.stat().st_mode) == 0o700
