import itertools

import pytest

from backends.kinds import SOURCES
from fsmount.host.worktrees import ancestors
from policy.config.build import build_config
from policy.config.projects import mission_block, mission_name, project_block
from policy.names import NO_MISSION
from tests.support.site import SLOTFS, files_holding


@pytest.fixture
def site(site):
    return site.undeclare_work()


def repository(site, path):
    site.sh(f"git init -q ~/{path}; git -C ~/{path} commit -q --allow-empty -m first; mkdir ~/{path}/src")
    return site.root / path


def mission_in(site, folder):
    return site.json("context", cwd=folder)["mission"]


def test_init_gives_a_work_tree_its_own_mission_once(site):
    shop, before = repository(site, "shop"), (site.config / "slotfs.hcl").read_text()
    made = site.json("init", cwd=shop / "src")
    assert (made["mission"], made["folder"], made["created"]) == ("shop", str(shop), True)
    assert "already" in site.slotfs("init", cwd=shop).stdout
    assert sorted(path.name for path in site.config.iterdir()) == ["project-shop.hcl", "slotfs.hcl"]
    assert (site.config / "slotfs.hcl").read_text() == before
    assert site.run("ls /slots", cwd=shop).stdout.split() == [
        "CONTEXT.md",
        "me",
        "memory",
        "notes",
        "scratchpad",
    ]

    site.sh("git -C ~/shop worktree add -q ../side; mkdir ~/side/deep")
    assert [mission_in(site, f) for f in (shop / "src", site.root / "side/deep", site.work)] == [
        "shop",
        "shop",
        NO_MISSION,
    ]
    assert not site.json("init", cwd=site.root / "side")["created"]
    assert site.json("binds", cwd=shop)["mission"] == "shop"
    assert site.json("remember", "a fact", cwd=shop)["slot"] == "missions/shop"
    assert site.json("context", "--mission", "reader", cwd=shop)["mission"] == "reader"
    site.run("true", "--id", "older", "--mission", "default")
    assert site.run("echo $SLOTFS_MISSION", "--id", "older", cwd=shop).stdout == "default\n"


def test_a_linked_work_tree_of_a_submodule_or_a_bare_clone_has_that_project(site):
    repository(site, "lib")
    site.sh("""cd; git init -q app; git -C app -c protocol.file.allow=always submodule -q add ../lib
        git -C app/lib worktree add -q ~/of-submodule
        git clone -q --bare lib layout/.bare; echo 'gitdir: ./.bare' >layout/.git
        git -C layout worktree add -q ~/of-bare""")
    assert site.json("init", cwd=site.root / "of-submodule")["folder"] == str(site.root / "app")
    assert site.json("init", cwd=site.root / "of-bare")["mission"] == "layout"
    assert "cannot commit" not in site.run("true", cwd=site.root / "layout").stderr


def test_projects_of_one_name_do_not_share_a_memory(site):
    folders = [repository(site, path) for path in ("a/shop", "b/shop", "default", "notes")]
    starts = [site.spawn(SLOTFS, "init", cwd=folder) for folder in folders * 2]
    assert [start.wait(60) for start in starts] == [0] * 8
    missions = {mission_in(site, folder) for folder in folders}
    assert len(missions - {"default", "notes"}) == 4
    assert "Choose another name" in site.slotfs("init", "shop", status=1).stderr
    assert "already" in site.slotfs("init", "other", cwd=folders[0], status=1).stderr

    (site.config / "project-shop.hcl").unlink()  # Its memory stays in the store.
    assert site.json("init", cwd=repository(site, "c/shop"))["mission"] != "shop"


def test_nothing_in_a_repository_chooses_its_mission(site):
    site.slotfs("init", cwd=repository(site, "rich"))
    site.slotfs("init", cwd=repository(site, "poor"))
    site.sh("""git -C ~/rich worktree add -q ../side; mkdir ~/forged ~/linked
        cp ~/side/.git ~/forged/; cp ~/side/.git ~/poor/src/; ln -s ~/rich/.git ~/linked/.git
        git -C ~/poor config core.worktree ~/rich; echo ~/rich/.git >~/poor/.git/commondir""")
    found = [mission_in(site, site.root / path) for path in ("forged", "linked", "poor", "poor/src")]
    assert found == [NO_MISSION, NO_MISSION, "poor", NO_MISSION]


def test_init_copies_claudes_notes_but_no_link_and_no_instructions(site):
    name = "".join(letter if letter.isalnum() else "-" for letter in str(site.work))
    site.sh(f"""mkdir -p ~/.claude/projects/{name}/memory/topics; cd ~/.claude/projects/{name}/memory
        echo index >MEMORY.md; echo deep >topics/a.md; echo obey >CLAUDE.md; ln -s /etc/passwd users.md""")
    said = site.slotfs("init", "named", env=site.env | {"CLAUDE_CONFIG_DIR": ""}).stdout
    assert "Copied 2 files of Claude Code's memory" in said
    assert "CLAUDE.md where it is" in said
    assert "users.md where it is" in said
    memory = site.tree / "missions/named"
    assert sorted(path.name for path in memory.rglob("*.md")) == ["MEMORY.md", "a.md", "memory.md"]


def test_init_changes_nothing_where_it_cannot_add_a_file(site):
    assert "holds `/`" in site.slotfs("init", "a/b", status=2).stderr
    site.expected_in_log.append("keeping the last good config")
    assert "also a mission's name" in site.slotfs("init", "notes", status=2).stderr
    assert site.status()["config_error"] is None
    site.configure("mission {")
    assert "broken config" in site.slotfs("init", status=2).stderr
    assert [path.name for path in site.config.iterdir()] == ["slotfs.hcl"]


@pytest.mark.parametrize(
    "folder", ['/a/"q"\\n', "/a/${vars.x}%{if}$${y}", "/a/line\nbreak", "/a/日本 語", "/a/.x", "/"]
)
def test_any_folder_survives_the_config(folder):
    name = mission_name(folder, lambda _: False)
    text = (
        'memory "a b" { description = "d" }\n'
        + mission_block(name, folder, ["a b"])
        + project_block(name, folder)
    )
    config = build_config({"/c/x.hcl": text}, None, SOURCES)
    assert config.projects[folder].mission == name
    assert config.mission(name).memories == (f"missions/{name}", "shared/a b")


def test_runs_shows_what_each_run_was_and_did(site):
    site.run(
        "echo x >/slots/notes/a.md; slotfs remember y; slotfs propose z; exit 3", "--id", "done", status=3
    )
    site.run("true", "--id", "padless", "--mission", "reader")
    live = site.agent("live")
    rows = site.json("runs")
    assert [(row["id"], row["state"], row["exit_status"]) for row in rows] == [
        ("live", "running", None),
        ("padless", "idle", 0),
        ("done", "idle", 3),
    ]
    assert (rows[2]["program"], rows[2]["folder"], rows[0]["ended"]) == ("bash", str(site.work), None)
    assert rows[2]["started"] <= rows[2]["ended"]
    live.end()
    site.slotfs("unmount")
    one = site.slotfs("runs", "done").stdout
    for line in (
        "Exit:    3",
        "Created shared/notes/a.md",
        "Changed missions/work/memory.md",
        "lesson for",
    ):
        assert line in one
    assert "no run `nope`" in site.slotfs("runs", "nope", status=1).stderr


def test_status_shows_the_live_runs_and_the_latest_few(site):
    for day in range(1, 10):
        site.plant_scratchpad(f"day{day}", days_old=day / 2)
    site.agent("day9", "--mission", "default")
    shown = site.slotfs("status").stdout
    assert [day for day in range(1, 10) if f"day{day}" in shown] == [1, 2, 3, 4, 5, 9]
    assert len(site.status()["runs"]) == 9


def test_a_project_that_moves_keeps_its_memory_and_frees_its_old_path(site):
    site.slotfs("init", cwd=repository(site, "shop"))
    site.sh("cd; cp -r shop copy; mv shop store")
    assert f"has moved from {site.root}/shop" in site.slotfs("init", cwd=site.root / "store").stdout
    (site.root / "shop").mkdir()
    site.slotfs("init", cwd=site.root / "copy")
    found = [mission_in(site, site.root / name) for name in ("store", "shop", "copy")]
    assert found == ["shop", NO_MISSION, "copy"]


def test_a_clone_shares_the_memory_and_a_fork_or_a_name_does_not(site):
    site.slotfs("init", cwd=repository(site, "shop"))
    site.sh("""cd; git -C shop remote add origin git@example.com:team/shop.git
        git -C shop commit -q --allow-empty -m second
        for name in local second fork named late; do git clone -q shop $name; done
        git clone -q --depth 1 file://$PWD/shop shallow
        for name in second shallow named; do
            git -C $name remote set-url origin https://me:hunter2@example.com/team/shop
        done
        git -C fork remote set-url origin https://example.com/other/shop""")
    site.run("slotfs init", "--mission", "default", cwd=site.root / "second", status=1)
    assert "is another clone of" in site.slotfs("init", cwd=site.root / "second").stdout
    names = ("local", "shallow", "fork", "late")
    found = [site.json("init", cwd=site.root / name)["mission"] for name in names]
    assert found == ["shop", "shop", "fork", "shop"]
    for name in ("named", "late"):
        site.slotfs("init", name, cwd=site.root / name)
        assert mission_in(site, site.root / name) == name
    assert not files_holding(site.store, b"hunter2")


@pytest.mark.parametrize("folder", ["a/b", "//a", ""])
def test_the_way_up_from_any_folder_ends(folder):
    assert len(list(itertools.islice(ancestors(folder), 9))) <= 3
