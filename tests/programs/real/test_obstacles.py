"""What `check` says of a program is what the program does."""

import json

import pytest

from tests.programs.real.rig import CODEX_CONFIG, GEMINI_SETTINGS
from tests.programs.real.test_setup import HEADING, checks, runs_when_idle, set_up


def problem_of(rig, name):
    return next(check["problem"] for check in checks(rig) if check["subject"].lower().startswith(name))


@pytest.mark.parametrize(
    ("name", "file", "text"),
    [
        ("claude", ".claude/settings.json", '{"disableAllHooks": true}'),
        ("codex", ".codex/config.toml", CODEX_CONFIG + "features.hooks = false\n"),
        (
            "gemini",
            ".gemini/settings.json",
            json.dumps(GEMINI_SETTINGS | {"hooksConfig": {"enabled": False}}),
        ),
    ],
    ids=["claude", "codex", "gemini"],
)
def test_with_hooks_off_check_says_so_and_agent_still_gives_the_context(rig, name, file, text):
    rig.put(file, text)
    shop = set_up(rig, name)
    rig.script()
    rig.ask(name, shop, "Hello")
    assert HEADING not in rig.requests[0]
    assert "turns its hooks off" in problem_of(rig, name)
    assert "turns its hooks off" in rig.drive(name, shop).stderr
    assert rig.requests[0].count(HEADING) == 1


def test_claude_code_under_an_administrators_settings(rig):
    """All of it runs in a mount namespace of its own, whose /etc has those."""
    shop = set_up(rig, "claude")
    rig.stop()
    rig.put("managed/claude-code/managed-mcp.json", '{"mcpServers": {}}')
    rig.put("managed/claude-code/managed-settings.json", '{"allowManagedHooksOnly": true}')
    rig.script()
    script = """mkdir ~/usual; mount --rbind /etc ~/usual; ln -s ~/usual/* ~/managed
        mount --bind ~/managed /etc; trap 'slotfs unmount' EXIT
        slotfs mount; claude -p Hello; slotfs check || true; slotfs agent claude --no-sandbox -- -p Hello"""
    said = rig.call(
        rig.isolated("unshare", "--mount", "timeout", "80", "bash", "-ec", script, as_root=True), cwd=shop
    ).stdout
    assert [request.count(HEADING) for request in rig.requests] == [0, 1]
    assert "`allowManagedHooksOnly` in /etc/claude-code" in said
    assert "managed-mcp.json allows no other MCP server" in said


def import_from_claude_code(rig, folder):
    server = rig.spawn(*rig.isolated("codex", "app-server"), cwd=folder)

    def ask(method, **parameters):
        print(
            json.dumps({"id": method, "method": method, "params": parameters}), file=server.stdin, flush=True
        )
        return next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == method)["result"]

    ask("initialize", clientInfo={"name": "test", "version": "1"})
    found = ask("externalAgentConfig/detect", includeHome=True, cwds=[str(folder)])
    ask("externalAgentConfig/import", migrationItems=found["items"])
    next(line for line in server.stdout if "import/completed" in line)
    server.stdin.close()
    server.wait(30)


@pytest.mark.parametrize("is_set_up", [False, True])
def test_codex_works_once_and_as_itself_after_its_import_from_claude_code(rig, is_set_up):
    shop = set_up(rig, "claude", *["codex"] * is_set_up)
    rig.script()
    rig.ask("claude", shop, "Our database is called walrus")
    import_from_claude_code(rig, shop)
    rig.script()
    rig.ask("codex", shop, "Hello", "--dangerously-bypass-hook-trust")
    assert rig.requests[0].count(HEADING) == 1
    assert bool(problem_of(rig, "codex")) != is_set_up
    set_up(rig, "codex")
    rig.script(["mcp", "slotfs", "remember", {"text": "from the tool"}])
    rig.ask("codex", shop, "Hello again")
    assert rig.requests[0].count(HEADING) == 1
    assert "from the tool" in (rig.tree / "missions/shop/memory.md").read_text()
    assert sorted(run["program"] for run in runs_when_idle(rig)) == ["claude", "codex", "codex"]
    assert problem_of(rig, "codex") is None


def test_codex_runs_a_hook_that_the_user_has_edited_once_check_is_content(rig):
    shop, file = set_up(rig, "codex"), rig.root / ".codex/hooks.json"
    hooks = json.loads(file.read_text())
    for event in ("SessionStart", "UserPromptSubmit"):
        (ours,) = hooks["hooks"][event][0]["hooks"]
        hooks["hooks"][event][0]["hooks"] = [{"type": "command", "command": "true"}, ours | {"timeout": 9}]
    file.write_text(json.dumps(hooks))
    assert "set up in part" in problem_of(rig, "codex")
    set_up(rig, "codex")
    rig.script()
    rig.ask("codex", shop, "Hello")
    assert HEADING in rig.requests[0]
