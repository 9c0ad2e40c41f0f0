"""What a program keeps by itself is the project's memory."""

import json
import re

import pytest

from tests.programs.real.model import ANSWER
from tests.programs.real.rig import BEFORE_PROMPT, CODEX_CONFIG, QWEN_SETTINGS
from tests.programs.real.test_setup import runs_when_idle, set_up
from tests.support.site import SLOTFS

keepers = pytest.mark.parametrize("name", ["claude", "gemini"])


def line(version):
    return f"- We build with Go {version}\n"


def versions_told(rig):
    """Qwen Code repeats a note that fits the prompt, if it finds that within 100 ms. That is left out."""
    return re.findall(r"with Go (1\.\d+)", re.sub(r'"## Relevant memory[^"]*', "", rig.requests[0]))


def look(rig, name, folder, *arguments):
    rig.script()
    rig.ask(name, folder, "Which Go do we build with?", *arguments)
    return versions_told(rig)


def index_told(rig):
    """The file that the program tells its model to write."""
    return (
        re.search(r"/[\w/.-]+/(?:memory/auto-memory/claude|memory)/(?=`|MEMORY)", rig.requests[0])[0]
        + "MEMORY.md"
    )


def writing(name, index, version):
    """Claude Code wants a file read first."""
    return [["tool", "Read", {"file_path": index}]] * (name == "claude") + [["edit", index, line(version)]]


def learn(rig, name, folder, version):
    look(rig, name, folder)
    rig.script(*writing(name, index_told(rig), version))
    rig.ask(name, folder, "Remember that", *["--yolo"] * (name == "gemini"))


@keepers
def test_what_it_learns_is_told_once_to_every_program_and_can_be_undone(rig, name):
    shop = rig.project("shop")
    learn(rig, name, shop, "1.24")
    set_up(rig)
    learn(rig, name, shop, "1.26")
    writer = max(runs_when_idle(rig), key=lambda run: len(rig.json("runs", run["id"])["changes"]))["id"]
    assert {one: look(rig, one, shop) for one in BEFORE_PROMPT} == {one: ["1.26"] for one in BEFORE_PROMPT}
    assert writer in rig.slotfs("why", "Go 1.26", cwd=shop).stdout
    rig.slotfs("undo", "--run", writer, "--yes")
    assert look(rig, "codex", shop) == ["1.24"]
    assert look(rig, name, shop) == ["1.24"]
    assert look(rig, name, rig.project("bank")) == []


@keepers
def test_a_sandbox_has_the_same_notes_and_after_remove_the_program_has_them_all(rig, name):
    shop = rig.project("shop")
    learn(rig, name, shop, "1.24")
    rig.drive(name, shop)
    assert versions_told(rig) == ["1.24"]
    rig.drive(name, shop, *writing(name, index_told(rig), "1.26"), arguments=["--yolo"] * (name == "gemini"))
    changed = [
        change["path"] for run in rig.json("runs") for change in rig.json("runs", run["id"])["changes"]
    ]
    assert changed == [f"missions/shop/auto-memory/{name}/MEMORY.md"], rig.results
    rig.drive("codex", shop)
    assert versions_told(rig) == ["1.26"]
    rig.drive(name, shop, flags=["--no-sandbox"])
    assert versions_told(rig) == ["1.26"]
    rig.call(rig.isolated(SLOTFS, "setup", "--remove", "--yes"))
    rig.stop()
    rig.store.rename(rig.root / "gone")
    assert look(rig, name, shop) == ["1.26"]


@keepers
def test_a_work_tree_has_the_projects_notes_and_adds_to_them(rig, name):
    shop = set_up(rig, name)
    learn(rig, name, shop, "1.24")
    rig.sh("git commit -q --allow-empty -m first; git worktree add -q ../tree", cwd=shop)
    assert look(rig, name, rig.root / "tree") == ["1.24"]
    learn(rig, name, rig.root / "tree", "1.26")
    assert look(rig, name, shop) == ["1.26"]


def test_claude_code_is_not_told_again_at_a_resume_and_finds_its_folder_for_a_long_path(rig):
    set_up(rig, "claude")
    folder = rig.project("long" * 40 + "/é😀" + "x" * 60)
    learn(rig, "claude", folder, "1.24")
    assert len(list(rig.store.glob("memories/mission/*/auto-memory/claude/MEMORY.md"))) == 1
    look(rig, "claude", folder)
    rig.slotfs("remember", "Zebras need the VPN", cwd=folder)
    assert look(rig, "claude", folder, "--continue") == ["1.24"]
    assert "Zebras" in rig.requests[0]


def test_what_gemini_cli_has_kept_in_earlier_sandboxes_moves_into_the_memory(rig):
    shop = rig.project("shop")
    rig.slotfs("init", cwd=shop)
    project = rig.store / ".slotfs/homes/shop/.gemini/tmp/shop"
    rig.put(project / ".project_root", str(shop))
    rig.put(project / "memory/MEMORY.md", line("1.24"))
    rig.drive("gemini", shop)
    assert versions_told(rig) == ["1.24"]
    assert (rig.tree / "missions/shop/auto-memory/gemini/MEMORY.md").read_text() == line("1.24")


def qwen_learns(rig, folder, version):
    """It saves a note after the turn, and makes the index from that."""
    note = f"{rig.root}/.qwen/projects/{re.sub('[^a-zA-Z0-9]', '-', str(folder))}/memory/project/go.md"
    text = f"---\nname: Go\ndescription: We build with Go {version}\ntype: project\n---\n\nSo it is.\n"
    rig.script(errand=[["tool", "read_file", {"file_path": note}], ["edit", note, text]])
    rig.ask("qwen", folder, "We have chosen a toolchain", "--yolo")


def test_what_qwen_code_saves_after_a_turn_is_told_once_to_every_program_and_can_be_undone(rig):
    rig.put(".qwen/settings.json", json.dumps(QWEN_SETTINGS | {"memory": {}}))
    shop = rig.project("shop")
    qwen_learns(rig, shop, "1.24")
    set_up(rig, "qwen", "codex")
    qwen_learns(rig, shop, "1.26")
    writer = max(runs_when_idle(rig), key=lambda run: len(rig.json("runs", run["id"])["changes"]))["id"]
    assert [look(rig, one, shop) for one in ("qwen", "codex")] == [["1.26"]] * 2
    rig.slotfs("undo", "--run", writer, "--yes")
    assert [look(rig, one, shop) for one in ("qwen", "codex")] == [["1.24"]] * 2
    rig.sh("git commit -q --allow-empty -m first; git worktree add -q ../tree", cwd=shop)
    assert [look(rig, "qwen", rig.root / "tree") for _ in range(2)] == [["1.24"]] * 2
    for flags in ([], ["--no-sandbox"]):
        rig.drive("qwen", shop, flags=flags)
        assert versions_told(rig) == ["1.24"]
    assert look(rig, "qwen", rig.project("bank")) == []


def test_codexs_memory_is_for_all_projects_so_it_stays_its_own(rig):
    rig.put(".codex/config.toml", CODEX_CONFIG + "features.memories = true\n")
    rig.put(".codex/memories/memory_summary.md", "v1\n" + line("1.24"))
    shop = set_up(rig, "codex", "claude")
    assert look(rig, "codex", shop) == ["1.24"]
    assert look(rig, "claude", shop) == []


def test_claude_code_at_a_terminal_is_told_once_in_a_clone_that_it_has_never_seen(rig):
    shop, clone = set_up(rig, "claude"), rig.root / "clone"
    rig.sh("git commit -q --allow-empty -m first; git clone -q --bare . ~/origin", cwd=shop)
    rig.sh("git remote add origin ~/origin; git clone -q ~/origin ~/clone", cwd=shop)
    learn(rig, "claude", shop, "1.24")
    account = json.loads((rig.root / ".claude.json").read_text())
    account |= {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    rig.put(
        ".claude.json", json.dumps(account | {"projects": {str(clone): {"hasTrustDialogAccepted": True}}})
    )
    rig.script()
    with rig.terminal(clone, "claude") as terminal:
        terminal.wait_for("Claude Code")
        terminal.press("go ", until="go go")
        terminal.press("Enter", until=ANSWER)
    assert versions_told(rig) == ["1.24"]
