import json
import re
import tomllib
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsmount.programs.settings_files import Addition, JsonFormat, TomlFormat, added, extended, removed

ALL = ("claude", "codex", "gemini", "opencode", "copilot", "qwen")
THEIRS = {
    ".claude/settings.json": '{\n\t"permissions": {\n\t\t"allow": ["mcp__slotfs", "Bash(ls)"]\n\t}\n}',
    ".claude.json": '{\n  "mcpServers": {\n    "slotfs": {\n      "command": "mine"\n    }\n  }\n}\n',
    ".codex/config.toml": '# Mine\nmodel = "é" # too\n\n[mcp_servers.own]\ncommand = "own"\n',
    ".codex/hooks.json": '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say // done"}]}]}}',
    ".gemini/settings.json": '// Mine\n{\n  "theme": "dark" // too, \n  /* } */\n}\n',
    ".config/opencode/opencode.jsonc": '{\n  "mcp": {\n    "own": {}, // mine\n  },\n}\n',
}


def files_in(site):
    paths = (path for path in site.root.rglob("*") if path.is_file() and site.store not in path.parents)
    return {path: (path.read_bytes(), path.stat().st_mode, path.is_symlink()) for path in paths}


def put(site, files):
    for path, text in files.items():
        (site.root / path).parent.mkdir(parents=True, exist_ok=True)
        (site.root / path).write_bytes(text.encode())


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"]
)
def test_it_keeps_what_is_there_changes_nothing_twice_and_is_removed_exactly(unmounted, saved):
    site = unmounted
    put(site, {path: saved(text) for path, text in THEIRS.items()})
    (site.root / ".gemini/settings.json").rename(site.root / "dotfile.json").chmod(0o640)
    (site.root / ".gemini/settings.json").symlink_to("../dotfile.json")
    before = files_in(site)
    shown = site.slotfs("setup", *ALL, "--login", "--dry-run").stdout
    assert "trusted_hash" in shown
    assert "dark" not in shown
    assert "approv" in shown
    assert "--yes" in site.slotfs("setup", *ALL, status=1).stderr
    assert files_in(site) == before
    assert not site.store.exists()

    site.slotfs("setup", *ALL, "--login", "--yes")
    after = files_in(site)
    assert all(after[path][1:] == before[path][1:] for path in before)
    gemini = (site.root / "dotfile.json").read_text("utf-8-sig")
    assert '"theme": "dark", // too, \n  /* } */\n' in gemini
    assert JsonFormat().load(gemini)["mcpServers"]["slotfs"]["trust"]
    approved = tomllib.loads((site.root / ".codex/config.toml").read_text("utf-8-sig"))["hooks"]["state"]
    assert f"{site.root}/.codex/hooks.json:stop:1:0" in approved
    assert site.slotfs("setup", *ALL, "--login").stdout == "There is nothing to change.\n"
    assert files_in(site) == after
    unit = site.root / ".config/systemd/user/slotfs.service"
    site.call(["systemd-analyze", "--user", "verify", unit], env=site.env | {"XDG_RUNTIME_DIR": "/tmp"})

    (site.root / ".codex/slotfs-run.config.toml").symlink_to("/proc/self/fd/211/codex.toml")
    site.slotfs("setup", "--remove", "--yes")
    assert files_in(site) == before
    assert not (site.root / ".codex/slotfs-run.config.toml").is_symlink()


def test_before_it_asks_it_has_a_line_for_each_program(unmounted):
    put(unmounted, THEIRS)
    *lines, hint = unmounted.slotfs("setup", *ALL, status=1).stdout.splitlines()
    said = dict(line.split(": ", 1) for line in lines)
    assert list(said) == ["Claude Code", "Codex", "Gemini CLI", "opencode", "Copilot CLI", "Qwen Code"]
    assert "~/.claude/settings.json, ~/.claude.json" in said["Claude Code"]
    assert "replaces your mcpServers.slotfs" in said["Claude Code"]
    assert "records your approval" in said["Codex"]
    assert "--dry-run" in hint


def test_a_runs_copy_of_the_settings_has_the_users_items_and_only_our_server():
    theirs = {"allow": ["ls"], "servers": {"own": {"command": "own"}, "slotfs": {"args": ["x"], "cwd": "/"}}}
    before, server = json.dumps(theirs), {"command": "slotfs", "args": ["mcp"]}
    copy = extended(theirs, {"allow": ["recall"], "servers": {"slotfs": server}})
    assert copy == {"allow": ["ls", "recall"], "servers": {"own": {"command": "own"}, "slotfs": server}}
    assert json.dumps(theirs) == before


@given(st.text())
def test_any_text_is_written_as_toml_that_a_strict_parser_reads_back(text):
    settings = {"table": {"inner": [{"key": text}]}, "text": f"\x1b\\e{text}"}
    assert tomllib.loads(TomlFormat().dump(settings)) == settings


def test_a_store_that_has_moved_replaces_the_hooks_and_a_lost_record_still_removes_them(unmounted):
    site, settings = unmounted, unmounted.root / ".claude/settings.json"
    site.slotfs("setup", "claude", "--yes")
    site.env["SLOTFS_MOUNT"] += " 'new'"
    assert "set up in part" in site.slotfs("check", status=None).stdout
    site.slotfs("setup", "claude", "--yes")
    assert {len(groups) for groups in json.loads(settings.read_text())["hooks"].values()} == {1}
    assert "Claude Code is set up, and its hooks have not run yet" in site.slotfs("check", status=None).stdout
    (site.store / ".slotfs/setup/claude.json").unlink()
    site.slotfs("setup", "--remove", "--yes")
    assert not settings.exists()


@pytest.mark.parametrize("text", ['{"hooks": ', "[]", '{"hooks": {"Stop": 1}}', "{\0}", "\udcff"])
def test_a_file_that_cannot_be_understood_is_named_and_its_program_left_alone(unmounted, text):
    (file := unmounted.root / ".claude/settings.json").parent.mkdir()
    file.write_text(text, errors="surrogateescape")
    done = unmounted.slotfs("setup", "claude", "codex", "--yes", status=1)
    assert (str(file) in done.stderr, "Set up Codex" in done.stdout) == (True, True)
    assert file.read_text(errors="surrogateescape") == text
    assert not (unmounted.root / ".claude.json").exists()


VALUES = st.recursive(
    st.sampled_from([1, None, "// no comment", '"},/*']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
)


@given(
    st.dictionaries(st.sampled_from("abc"), VALUES),
    st.lists(st.sampled_from("abc"), min_size=1, max_size=3),
    st.booleans(),
)
def test_any_addition_to_any_json_is_refused_or_can_be_taken_back(settings, keys, is_item):
    text = json.dumps(settings, indent=2)
    try:
        new, made = added(text, Addition("x.json", keys, {"ours": [0]}, is_item))
    except ValueError as refusal:
        assert "is not a" in str(refusal)  # noqa: PT017
        return
    value = json.loads(new)
    for key in keys:
        value = value[key]
    assert (value[-1] if is_item else value) == {"ours": [0]}
    if made.replaced is None and made.found_depth == len(keys) and not is_item:
        del reduce(dict.get, keys[:-1], settings)[keys[-1]]  # A null under our name is no setting.
    assert json.loads(removed(new, made)) == settings


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers.own.command = "a"\nmodel = "x"\nsandbox_mode = "read-only"\n',
        'mcp_servers = { own = { command = "a" } }\nmodel = "x"\n',
        '[mcp_servers.own]\ncommand = "a"\n\n[tui]\nlast = true',
        'model = "x"\n\n\n',
    ],
)
def test_codexs_config_says_what_it_said_however_it_is_written(unmounted, text):
    put(unmounted, {".codex/config.toml": text})
    file = unmounted.root / ".codex/config.toml"
    unmounted.slotfs("setup", "codex", "--yes")
    found = tomllib.loads(file.read_text())
    assert found.pop("hooks")["state"]
    assert found["mcp_servers"].pop("slotfs")["command"]
    assert found == {"mcp_servers": {}} | tomllib.loads(text)
    later = "" if "{" in text else '\n# Mine\n[profiles.p]\nmodel = "y"\n'
    file.write_text(file.read_text() + later)
    unmounted.slotfs("setup", "--remove", "--yes")
    assert tomllib.loads(file.read_text()) == tomllib.loads(text + later)
    assert "{" in text or file.read_text() == text + later


def test_a_hook_that_was_edited_or_moved_is_still_ours_and_a_link_stays(unmounted):
    site, file = unmounted, unmounted.root / ".claude/settings.json"
    site.slotfs("setup", "claude", "--yes")
    settings, own = json.loads(file.read_text()), {"type": "command", "command": "say done"}
    settings["hooks"]["UserPromptSubmit"][0]["hooks"][0]["timeout"] = 10
    settings["hooks"]["Stop"][0]["hooks"].append(own)
    (target := site.root / "dotfile.json").write_text(json.dumps(settings))
    file.unlink()
    file.symlink_to(target)
    assert site.slotfs("setup", "claude").stdout == "There is nothing to change.\n"
    target.write_text(
        target.read_text().replace("/slotfs hook claude start", "/old/slotfs hook claude start")
    )
    site.slotfs("setup", "claude", "--yes")
    assert [target.read_text().count(f"hook claude {moment}") for moment in ("start", "prompt")] == [1, 1]
    site.slotfs("setup", "--remove", "--yes")
    assert (file.is_symlink(), json.loads(file.read_text())) == (
        True,
        {"hooks": {"Stop": [{"hooks": [own]}]}},
    )


def test_an_approval_that_has_become_the_users_stays():
    ours = Addition("config.toml", ("hooks", "state", "stop:0:0"), {"trusted_hash": "ours"})
    text, made = added("", ours)
    theirs = text.replace("ours", "theirs")
    assert removed(theirs, made) == theirs


@pytest.mark.parametrize(
    "text",
    [
        '[mcp_servers.slotfs]\ncommand = "mine"\n',
        '[mcp_servers.slotfs]\ncommand = "mine"\n\n[mcp_servers.slotfs.env]\nA = "b"\n\n[tui]\nlast = true\n',
        'mcp_servers.slotfs.command = "mine"\nmodel = "x"\n',
        'mcp_servers = { slotfs = { command = "mine" } }\n',
        '[mcp_servers]\nslotfs = { command = "mine" }\nown = { command = "a" }\n',
    ],
)
def test_a_server_of_our_name_in_codexs_config_is_replaced_and_given_back(unmounted, text):
    put(unmounted, {".codex/config.toml": text})
    file = unmounted.root / ".codex/config.toml"
    unmounted.slotfs("setup", "codex", "--yes")
    assert tomllib.loads(file.read_text())["mcp_servers"]["slotfs"]["args"] == ["mcp", "--for", "codex"]
    unmounted.slotfs("setup", "--remove", "--yes")
    assert tomllib.loads(file.read_text()) == tomllib.loads(text)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("moved", ["SLOTFS_HOME", "SLOTFS_MOUNT"])
def test_after_a_move_nothing_names_the_old_place_or_comes_back(unmounted, name, moved):
    def texts():
        return "".join(path.read_text() for path in files_in(site) if ".slotfs" not in path.parts)

    site = unmounted
    site.env[moved] = str(site.root / "before")
    site.slotfs("setup", name, "--yes")
    site.env[moved] = str(site.root / "after")
    assert "replaces your" not in site.slotfs("setup", name, "--yes").stdout
    assert f"{site.root}/before" not in texts()
    site.slotfs("setup", "--remove", "--yes")
    assert "slotfs" not in texts()


@pytest.mark.parametrize("then", [["codex"], ["--remove"]])
def test_what_codex_has_copied_from_claude_code_is_taken_out(unmounted, then):
    site, own = unmounted, {"hooks": [{"type": "command", "command": "say done"}]}
    site.slotfs("setup", "claude", "--yes")
    hooks = json.loads((site.root / ".claude/settings.json").read_text())["hooks"]
    hooks["Stop"].insert(0, own)
    copies = {
        ".codex/hooks.json": json.dumps({"hooks": hooks}),
        ".codex/config.toml": TomlFormat().dump(
            {"model": "x", "mcp_servers": json.loads((site.root / ".claude.json").read_text())["mcpServers"]}
        ),
    }
    put(site, copies)
    assert "Codex: It is set up in part" in site.slotfs("check", status=None).stdout
    site.slotfs("setup", *then, "--yes")
    assert not [path for path in copies if re.search(r"\bclaude\b", (site.root / path).read_text())]
    site.slotfs("setup", "--remove", "--yes")
    assert json.loads((site.root / ".codex/hooks.json").read_text()) == {"hooks": {"Stop": [own]}}
    assert "slotfs" not in (site.root / ".codex/config.toml").read_text()
