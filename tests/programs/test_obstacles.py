"""`setup` and `check` name the settings that keep a program from using our hooks or our server."""

import pytest

from fsmount.programs import claude, codex
from fsmount.programs.program import Wiring
from tests.programs.test_setup import put

SERVER = {"command": "/bin/slotfs", "args": ["mcp"]}


def problem_of(site, title):
    checks = site.json("check", status=None)["checks"]
    return next(check["problem"] for check in checks if check["subject"].startswith(title))


@pytest.mark.parametrize(
    ("title", "file", "text", "named"),
    [
        ("Claude Code", ".claude/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("Claude Code", "work/.claude/settings.local.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("Claude Code", ".claude/remote-settings.json", '{"allowManagedHooksOnly": true}', "HooksOnly"),
        ("Codex", ".codex/config.toml", "\ufeff[features]\r\nhooks = false\r\n", "features.hooks"),
        ("Codex", ".codex/config.toml", "features.codex_hooks = false\n", "features.codex_hooks"),
        ("Codex", "work/.codex/config.toml", "features = { hooks = false }\n", "features.hooks"),
        ("Gemini CLI", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}} // off', "enabled"),
        ("Gemini CLI", "work/.gemini/settings.json", '{"mcp": {"allowed": ["other"]}}', "mcp.allowed"),
        ("Gemini CLI", ".gemini/settings.json", '{"hooksConfig": {"disabled": ["slotfs"]}}', "disabled"),
        ("Qwen Code", ".qwen/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("Qwen Code", "work/.qwen/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("Qwen Code", ".qwen/settings.json", '{"mcp": {"excluded": ["slotfs"]}}', "mcp.excluded"),
        ("Copilot CLI", ".copilot/settings.json", '{"disabledMcpServers": ["slotfs"]}', "disabledMcpServers"),
        (
            "Gemini CLI",
            ".gemini/settings.json",
            '{"hooksConfig": {"disabled": ["x hook gemini start"]}}',
            "disabled",
        ),
    ],
)
def test_both_name_the_setting_and_its_file(unmounted, title, file, text, named):
    put(unmounted, {file: text})
    for said in (
        unmounted.slotfs("setup", title.split()[0].lower(), "--yes").stderr,
        problem_of(unmounted, title),
    ):
        assert f"{named}` in {unmounted.root / file} " in said


def test_a_switch_that_is_overruled_or_only_a_comment_is_no_obstacle(unmounted):
    files = {
        ".claude/settings.json": '{"disableAllHooks": true}',
        "work/.claude/settings.json": '{"disableAllHooks": false}',
        ".codex/config.toml": "[features]\n# hooks = false\n[other]\nhooks = false\n",
        ".gemini/settings.json": '{"hooksConfig": {/* "enabled": false */}}',
    }
    put(unmounted, files)
    assert unmounted.slotfs("setup", "claude", "codex", "gemini", "--yes").stderr == ""
    assert [problem_of(unmounted, title) for title in ("Claude Code", "Codex", "Gemini CLI")] == [None] * 3


@pytest.mark.parametrize(
    ("module", "file", "text", "is_obstacle"),
    [
        (claude, "managed-settings.json", '{"allowManagedHooksOnly": true}', True),
        (claude, "managed-settings.d/10.json", '{"disableAllHooks": true}', True),
        (
            claude,
            "managed-settings.json",
            '{"allowManagedHooksOnly": true, "hooks": "slotfs hook claude "}',
            False,
        ),
        (claude, "managed-mcp.json", '{"mcpServers": {}}', True),
        (claude, "managed-mcp.json", '{"mcpServers": {"slotfs": {"command": "slotfs"}}}', False),
        (claude, "managed-settings.json", '{"allowedMcpServers": []}', True),
        (claude, "managed-settings.json", '{"allowedMcpServers": [{"serverName": "slotfs"}]}', False),
        (claude, "managed-settings.json", '{"deniedMcpServers": [{"serverName": "slotfs"}]}', True),
        (claude, "managed-settings.json", "{", False),
        (codex, "requirements.toml", "allow_managed_hooks_only = true", True),
        (codex, "managed_config.toml", "features.hooks = false", True),
    ],
)
def test_an_administrators_settings_count(tmp_path, monkeypatch, module, file, text, is_obstacle):
    monkeypatch.setattr(module, "_MANAGED", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv(module.PROGRAM.folder.variable, raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    found = module.PROGRAM.obstacles(Wiring(module.PROGRAM, (), SERVER, []))
    assert [str(tmp_path / file) in one and "administrator" in one for one in found] == [True] * is_obstacle
