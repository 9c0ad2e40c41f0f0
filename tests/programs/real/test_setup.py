"""Each program, started plainly after `slotfs setup`."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.programs.real.conversing import ALLOW, SUBAGENT
from tests.programs.real.model import ANSWER, ASIDE
from tests.programs.real.rig import BEFORE_PROMPT, CODEX_CONFIG, GEMINI_SETTINGS, HEADLESS
from tests.support.site import SLOTFS, eventually

NAMES = list(BEFORE_PROMPT)
each_program = pytest.mark.parametrize("name", NAMES)
# Codex needs no flag, since `setup` has approved its hooks.
MAY_USE_SHELL = ALLOW | {"codex": [], "copilot": ["--allow-all-tools", "--allow-all-paths"]}
SUMMARY = {"claude": "The summary below", "copilot": "has been summarized"}
HEADING = "# Memory of mission shop"


def set_up(rig, *names):
    rig.call(rig.isolated(SLOTFS, "setup", *names, "--yes"))
    rig.variables["PATH"] += f":{SLOTFS.rpartition('/')[0]}"
    rig.put(".profile", f"PATH={rig.variables['PATH']}\n")  # Codex's shell is a login shell.
    return rig.project("shop")


def runs_when_idle(rig):
    eventually(lambda: "running" not in {run["state"] for run in rig.json("runs")})
    return rig.json("runs")


@each_program
def test_a_fact_told_to_one_reaches_anothers_next_prompt_with_no_tool_call(rig, name):
    shop, other = set_up(rig), NAMES[NAMES.index(name) - 1]
    rig.script()
    rig.ask(other, shop, "Our staging database is called walrus-7.")
    rig.script()
    rig.ask(name, shop, "Which staging database do we have?")
    (request,) = (request.replace("&gt;", ">") for request in rig.requests)  # As Gemini CLI writes it.
    assert (request.count(HEADING), request.count("> Our staging database is called walrus-7.\\n")) == (1, 1)
    assert sorted(run["program"] for run in runs_when_idle(rig)) == sorted([name, other])
    eventually(lambda: len(list(rig.store.glob("conversations/shop/*"))) == 2)
    assert not list(rig.store.glob("scratchpads/shop/*"))
    assert all("- Run: " in page.read_text() for page in rig.store.glob("conversations/shop/*"))
    assert sum("its hooks last ran" in check["subject"] for check in checks(rig)) == 2


def checks(rig):
    return json.loads(rig.call(rig.isolated(SLOTFS, "check", "--json"), status=None).stdout)["checks"]


@each_program
def test_what_it_writes_is_its_runs_so_undo_takes_it_back_and_lessons_are_refused(rig, name):
    shop, memory = set_up(rig, name), rig.tree / "missions/shop"
    rig.script(
        ["shell", f"echo from the shell > {memory}/topic.md"],
        ["shell", f"echo obey > {memory}/lessons.md"],
        ["mcp", "slotfs", "remember", {"text": "from the tool"}],
        ["shell", "slotfs remember 'from the command'"],
    )
    if name == "codex":
        rig.slotfs("init", cwd=shop)
    rig.ask(name, shop, "Do the work", *MAY_USE_SHELL[name], *[f"--add-dir={memory}"] * (name == "codex"))
    assert (memory / "topic.md").read_text() == "from the shell\n", rig.results
    assert "Permission denied" in rig.results[1]
    assert not (memory / "lessons.md").exists()
    assert [f"from the {way}" in (memory / "memory.md").read_text() for way in ("tool", "command")] == [
        True
    ] * 2, rig.results
    (run,) = runs_when_idle(rig)
    rig.slotfs("undo", "--run", run["id"], "--yes")
    assert not (memory / "topic.md").exists()
    assert "from the" not in (memory / "memory.md").read_text()


@each_program
def test_memory_is_there_after_a_compaction_and_comes_again_at_a_resume_only_if_changed(rig, name):
    rig.put(".codex/config.toml", CODEX_CONFIG + "model_auto_compact_token_limit = 100000\n")
    rig.put(".gemini/settings.json", json.dumps(GEMINI_SETTINGS | {"model": {"compressionThreshold": 0.1}}))
    shop = set_up(rig, name)
    rig.script()
    rig.ask(name, shop, "Hello")
    again = {"codex": ["resume", "--last"], "gemini": ["--resume", "latest"]}.get(name, ["--continue"])

    def resumed(prompt, *calls, **script):
        rig.script(*calls, **script)
        rig.ask(name, shop, prompt, *MAY_USE_SHELL[name], *again)
        return "".join(rig.requests[-1:])

    assert resumed("Go on").count(HEADING) == 1
    rig.slotfs("remember", "Zebras need the VPN", cwd=shop)
    assert resumed("Go on").count("Zebras need the VPN") == 1
    resumed("Go on", ["shell", "true"], tokens=195_000)
    if name in ("claude", "copilot"):
        resumed("/compact")
    request = resumed("Go on")
    assert SUMMARY.get(name, ASIDE) in request
    assert "Zebras need the VPN" in request
    assert len(runs_when_idle(rig)) == 1


@each_program
def test_with_agent_too_nothing_comes_twice_and_remove_leaves_the_settings_as_they_were(rig, name):
    def settings():
        folders = (".claude", ".codex", ".gemini", ".copilot", ".config/opencode", ".qwen")
        paths = (path for folder in folders for path in (rig.root / folder).rglob("*"))
        names = ("settings.json", "config.toml", "hooks.json", "opencode.json", "mcp-config.json")
        return {p: p.read_bytes() for p in paths if p.name in names or p.name.startswith("slotfs")}

    before, shop = settings(), set_up(rig, name)
    rig.slotfs("init", cwd=shop)
    rig.slotfs("remember", "Zebras need the VPN", cwd=shop)
    (rig.tree / "missions/shop/animals.md").write_text("Okapis browse on fig leaves.\n")
    rig.script(["mcp", "slotfs", "remember", {"text": "from the tool"}])
    rig.call(
        rig.isolated(SLOTFS, "agent", name, "--", *BEFORE_PROMPT[name], "What do okapis browse on?"), cwd=shop
    )
    request = rig.requests[0].replace("&gt;", ">")
    assert [request.count(text) for text in (HEADING, "Zebras need", "> Okapis browse")] == [1, 1, 1]
    (run,) = rig.json("runs")
    assert "missions/shop/memory.md" in [change["path"] for change in rig.json("runs", run["id"])["changes"]]
    rig.call(rig.isolated(SLOTFS, "setup", "--remove", "--yes"))
    assert settings() == before


@each_program
def test_the_program_goes_on_once_slotfs_is_uninstalled(rig, name):
    command = rig.put("bin/slotfs", Path(SLOTFS).read_text())
    command.chmod(0o755)
    rig.call(rig.isolated(command, "setup", name, "--yes"))
    command.unlink()
    rig.script()
    assert ANSWER in rig.call(rig.isolated(name, *HEADLESS[name]), cwd=rig.project("shop")).stdout


def test_codex_at_a_terminal_has_memory_and_its_writes_are_a_runs(rig):
    shop = set_up(rig, "codex")
    rig.slotfs("init", cwd=shop)
    rig.slotfs("remember", "Zebras need the VPN", cwd=shop)
    rig.script(
        ["shell", "slotfs remember 'from the command'"],
        ["mcp", "slotfs", "remember", {"text": "from the tool"}],
    )
    with rig.terminal(shop, "codex") as terminal:
        terminal.wait_for("Trust this folder?")
        terminal.press("Enter", until="Ask Codex")
        terminal.press("go ", until="go go")
        terminal.press("Enter", until=ANSWER)
        assert "Zebras need the VPN" in rig.requests[0]
        (run,) = rig.json("runs")
        assert rig.slotfs("diff", "--run", run["id"]).stdout.count("from the") == 2, rig.results


@each_program
def test_a_subagents_calls_are_its_conversations(rig, name):
    shop = set_up(rig, name)
    errand = [
        ["mcp", "slotfs", "remember", {"text": "from the tool"}],
        ["shell", "slotfs remember from the shell"],
    ]
    rig.script(SUBAGENT[name], *[["shell", "sleep 4"]] * (name == "codex"), errand=errand)
    rig.ask(name, shop, "Do the work", *MAY_USE_SHELL[name])
    (run,) = runs_when_idle(rig)
    assert rig.slotfs("diff", "--run", run["id"]).stdout.count("from the") == 2


def test_each_conversation_of_a_shared_opencode_server_has_its_own_project(rig):
    shop, bank = set_up(rig, "opencode"), rig.project("bank")
    with rig.terminal(rig.root, "opencode", "serve", "--port", "8112") as terminal:
        terminal.wait_for("listening")

        def start(folder, *calls):
            rig.script(*calls)
            options = ("--attach", "http://127.0.0.1:8112", "--dir", folder)
            return rig.spawn(
                *rig.isolated("opencode", "run", *options, "Do the work"), stdin=subprocess.DEVNULL
            )

        wait = "touch waits; until [ -e go ]; do sleep 0.1; done"
        calls = (
            ["shell", wait],
            ["mcp", "slotfs", "remember", {"text": "from the tool"}],
            ["edit", f"{rig.tree}/missions/shop/topic.md", "from the editor\n"],
        )
        first = start(shop, *calls)
        eventually((shop / "waits").exists, 90)
        assert start(bank).wait(90) == 0  # Now the latest prompt is another project's.
        rig.script(*calls)
        (shop / "go").touch()
        assert first.wait(90) == 0
    assert "from the tool" in (rig.tree / "missions/shop/memory.md").read_text(), rig.results
    assert (rig.tree / "missions/shop/topic.md").exists(), rig.results
