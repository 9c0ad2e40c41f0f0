import json

import pytest

from tests.conversations.homes import claude
from tests.support.history import contents
from tests.support.shop import converse
from tests.support.site import eventually


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_renamed_project_keeps_its_memory_history_runs_and_conversations(shop, by_hand):
    converse(shop, "talk", "slotfs remember 'Prices are in cents'; echo x >/slots/scratchpad/x", "Hello")
    converse(shop, "gone", "true", "Secret")
    next(shop.store.glob("conversations/shop/*secret*")).unlink()
    versions = contents(shop.memory, "memory.md")
    if by_hand:  # Which is also how a crash in the middle leaves it.
        shop.sh('sed -i \'s/"shop"/"store"/\' $SLOTFS_CONFIG/project-shop.hcl')
        assert "cents" not in shop.slotfs("context").stdout
        shop.crash()
    else:
        shop.configure('policy "missions/shop" { warn_at = 9999 }\nsandbox shop { network = false }\n')
    shop.slotfs("project", "shop", "--rename", "store")
    assert (shop.status()["unmounted"], shop.status()["config_error"]) == ([], None)
    assert "cents" in shop.slotfs("recall", "prices").stdout
    assert contents(shop.tree / "missions/store", "memory.md") == versions
    (step,) = shop.json("why", "cents")[0]["history"]
    assert (step["mission"], step["run"], step["title"]) == ("store", "talk", "Hello")
    converse(shop, "talk", "cat /slots/scratchpad/x", "Hello", "Again")
    converse(shop, "gone", "true", "More")
    (page,) = shop.store.glob("conversations/*/*")
    assert (page.parent.name, page.read_text().count("> Hello"), "> Again" in page.read_text()) == (
        "store",
        1,
        True,
    )
    shop.slotfs("undo", "--run", "talk", "--yes")
    assert "cents" not in (shop.tree / "missions/store/memory.md").read_text()


def test_what_is_appended_across_a_rename_lands(shop):
    with open(shop.memory / "log.md", "a", buffering=1) as log:
        log.write("before\n")
        shop.slotfs("project", "--rename", "store")
        log.write("after\n")
    assert (shop.tree / "missions/store/log.md").read_text() == "before\nafter\n"
    assert shop.status()["unmounted"] == []


def test_a_rename_that_cannot_be_whole_changes_nothing(shop):
    def refusal(name):
        return shop.slotfs("project", "--rename", name, status=None).stderr

    before = (shop.config / "project-shop.hcl").read_text()
    assert "already" in refusal("reader")
    assert "shared memory `notes`" in refusal("notes")
    assert "holds `/`" in refusal("a/b")
    live = shop.agent("live")
    assert "still going" in refusal("store")
    live.sh("slotfs propose this")
    live.end()
    assert "are waiting" in refusal("store")
    assert "no mission `nope`" in shop.slotfs("project", "nope", "--rename", "x", status=2).stderr
    assert (shop.config / "project-shop.hcl").read_text() == before


def test_the_name_of_a_retired_project_is_not_free_though_it_has_no_notes(shop):
    shop.sh("mkdir ~/acme; cd ~/acme; slotfs init; slotfs project --retire")
    assert "already" in shop.slotfs("project", "--rename", "acme", status=1).stderr


def test_a_retired_project_leaves_the_tree_and_can_come_back(shop):
    shop.slotfs("remember", "Prices are in cents")
    assert "blocks yourself" in shop.slotfs("project", "reader", "--retire", status=1).stderr
    shop.slotfs("project", "--retire")
    assert (shop.memory.exists(), shop.status()["unmounted"]) == (False, ["missions/shop"])
    shop.slotfs("init", "shop")
    assert shop.json("why", "cents")[0]["history"][0]["what"] == "written"


def test_retiring_keeps_another_retired_project_whose_file_had_the_same_name(shop):
    shop.sh("""mkdir -p ~/old/acme ~/new/acme; cd ~/old/acme; slotfs init; slotfs project --rename first
        echo 'sandbox first { network = false }' >>$SLOTFS_CONFIG/project-acme.hcl; slotfs project --retire
        cd ~/new/acme; slotfs init; slotfs project --retire""")
    assert len(list(shop.config.glob("*.retired"))) == 2
    shop.slotfs("init", "first", cwd=shop.root / "old/acme")
    shop.slotfs("init", "acme", cwd=shop.root / "new/acme")
    assert "network = false" in (shop.config / "project-acme.hcl").read_text()
    assert not list(shop.config.glob("*.retired"))


def test_a_project_that_was_retired_twice_comes_back_with_its_latest_settings(shop):
    shop.sh("""slotfs project --retire; cd $SLOTFS_CONFIG; cp project-shop.hcl{.retired,}
        echo 'sandbox shop { network = false }' >>project-shop.hcl; slotfs project shop --retire""")
    shop.slotfs("init", "shop")
    assert ["network = false" in file.read_text() for file in shop.config.glob("project-shop*.hcl")] == [True]


def test_a_conversation_brings_a_retired_project_back_and_me_is_no_name_for_one(shop):
    shop.slotfs("remember", "Prices are in cents")
    assert "shared memory `me`" in shop.slotfs("project", "--rename", "me", status=1).stderr
    given = json.dumps({"session_id": "c0a5bb47", "cwd": str(shop.work)})
    shop.slotfs("hook", "claude", "start", input=given)
    shop.slotfs("project", "--retire")
    eventually(lambda: "in cents" in shop.slotfs("hook", "claude", "start", input=given).stdout)


def test_an_import_finds_a_moved_projects_conversations_and_those_of_a_new_work_tree(shop):
    shop.sh("git init -q ~/other; slotfs init")
    (transcripts := shop.root / ".claude/projects/any").mkdir(parents=True)
    for name, folder in (("before", shop.work / "src"), ("elsewhere", shop.root / "other")):
        (transcripts / f"{name}.jsonl").write_text(
            json.dumps(claude(name, cwd=str(folder), timestamp=None)) + "\n"
        )
    shop.work = shop.work.rename(shop.root / "moved")
    assert [page.partition("/")[0] for page in shop.json("import")["new"]] == ["shop"]
    for options in (["--dry-run"], []):
        assert [page.partition("/")[0] for page in shop.json("import", "--all", *options)["new"]] == ["other"]
