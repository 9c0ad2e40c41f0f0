"""`slotfs agent`, as far as it needs no real program. tests/programs/real has the rest."""

import json
import os
import sys
import uuid
from pathlib import Path

import pytest

from fsmount.programs.arguments import take_option
from fsmount.programs.codex import keep_choices, standing_choices
from fsmount.programs.known import PROGRAMS
from tests.programs.test_setup import put
from tests.support.mcp_client import connected
from tests.support.site import SLOTFS

MEMORY_TOOL = """
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool
tool = BetaLocalFilesystemMemoryTool("/slots/memory")
tool.call({"command": "create", "path": "/memories/a.md", "file_text": "one\\n"})
tool.call({"command": "str_replace", "path": "/memories/a.md", "old_str": "one", "new_str": "two"})
tool.call({"command": "insert", "path": "/memories/a.md", "insert_line": 1, "insert_text": "three"})
tool.call({"command": "rename", "old_path": "/memories/a.md", "new_path": "/memories/b.md"})
tool.call({"command": "create", "path": "/memories/c.md", "file_text": ""})
tool.call({"command": "delete", "path": "/memories/c.md"})
print(tool.call({"command": "view", "path": "/memories"}))
"""
INITIALIZE = json.dumps(
    {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "initialize",
        "params": {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        },
    }
)


def stand_in(site, script, name="claude"):
    program = site.root / "bin" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/bash\n{script}\n")
    program.chmod(0o755)
    return site.env | {"PATH": f"{program.parent}:/usr/bin:/bin", "CLAUDE_CONFIG_DIR": ""}


def test_the_context_is_in_a_private_file_that_ends_with_the_run(site):
    site.slotfs("remember", "zebras need the VPN")
    script = (
        'echo "$@"; file=${1#*=}; grep -c zebras $file; stat -c %a ${file%/*}; echo $TMPDIR $file; exit 7'
    )
    done = site.slotfs("agent", "claude", "--", "-p", "hi", env=stand_in(site, script), status=7)
    arguments, quoted, mode, places = done.stdout.splitlines()
    assert "zebras" not in arguments
    assert arguments.endswith(" -p hi")
    assert (quoted, mode, places.split()[0]) == ("1", "700", "/tmp")
    assert not Path(places.split()[1]).parent.exists()
    assert site.json("runs")[0]["mission"] == "default"  # Outside a work tree there is no project to make.

    site.configure('sandbox { tmpdir = "scratchpad" }')
    assert site.slotfs("agent", "claude", env=stand_in(site, "echo $TMPDIR")).stdout == "/slots/scratchpad\n"


@pytest.mark.parametrize(
    ("name", "arguments", "file", "text"),
    [
        ("claude", ["--settings", "given.json"], "work/given.json", '{"permissions": {"allow": null}}'),
        ("codex", [], ".codex/config.toml", "projects = 1"),
        ("codex", ["-p", "mine"], ".codex/mine.config.toml", "hooks = []"),
        ("gemini", [], ".gemini/settings.json", '{"policyPaths": true}'),
        ("qwen", [], "defaults.json", '{"mcpServers": []}'),
    ],
)
def test_a_setting_of_the_wrong_type_is_a_usage_error(site, name, arguments, file, text):
    put(site, {file: text})
    env = stand_in(site, "true", name) | {"QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(site.root / "defaults.json")}
    assert "wrong type" in site.slotfs("agent", name, "--", *arguments, env=env, status=2).stderr


def test_a_missing_or_unknown_program_is_named_before_anything_starts(unmounted):
    assert "claude, codex, gemini" in unmounted.slotfs("agent", "vim", status=2).stderr
    bare = unmounted.env | {"PATH": str(unmounted.root)}
    assert "npm install -g @openai/codex" in unmounted.slotfs("agent", "codex", env=bare, status=1).stderr
    assert not unmounted.store.exists()


@pytest.mark.parametrize(
    ("given", "value", "rest"),
    [
        (["-p", "a", "exec"], "a", ["exec"]),
        (["exec", "--profile=a", "-p", "b"], "b", ["exec"]),
        (["exec", "--", "-p", "a"], None, ["exec", "--", "-p", "a"]),
        (["-pa", "exec"], "a", ["exec"]),
        (["-p=a=b", "--profiles"], "a=b", ["--profiles"]),
        (["-p"], None, ["-p"]),
    ],
)
def test_an_option_that_we_set_too_is_taken_out(given, value, rest):
    assert (take_option(given, "--profile", "-p"), given) == (value, rest)


@pytest.mark.parametrize(
    ("words", "manages"),
    [
        ("codex login status", True),
        ("codex -c a=b --strict-config -mx features list", True),
        ("codex debug models", True),
        ("gemini -d mcp list", True),
        ("codex debug prompt-input", False),
        ("codex -p doctor exec login", False),
        ("codex -- login", False),
        ("gemini -p mcp", False),
    ],
)
def test_a_subcommand_is_told_from_a_prompt_or_a_value(words, manages):
    name, *arguments = words.split()
    assert PROGRAMS[name].command_line.manages(arguments) == manages


def test_a_choice_in_codex_holds_until_the_user_edits_that_setting(tmp_path):
    profile, saved = tmp_path / "run.toml", str(tmp_path / "saved.toml")
    profile.write_text('ours = 1\nmodel = "chosen"\nprojects."/a.b".trust_level = "trusted"')
    trust = {"projects": {"/a.b": {"trust_level": "trusted"}}}
    keep_choices({"ours": 1}, str(profile), saved, {"model": "first"})
    assert standing_choices(saved, {"model": "first", "other": 1}) == {"model": "chosen", **trust}
    assert standing_choices(saved, {"model": "edited"}) == standing_choices(saved, {}) == trust
    assert standing_choices(saved, {"projects": {"/a.b": {"trust_level": "untrusted"}}}) == {}
    keep_choices({}, str(tmp_path / "none"), saved, {"model": "edited"})
    assert standing_choices(saved, {"model": "first"}) == trust
    Path(saved).write_text('model = "chosen"\neffort = "high"')  # As 0.2 saved it.
    assert standing_choices(saved, {"model": "edited"}) == {"effort": "high"}


def test_a_conversation_resumes_the_run_that_it_began_in_and_needs_no_dashes(site):
    report = 'printf \'{"session_id": "%s"}\' "${@: -1}" | slotfs hook claude start >/dev/null'
    env = stand_in(site, f"{report}; echo $SLOTFS_RUN")
    first, second, unknown = (str(uuid.UUID(int=number)) for number in range(3))

    def run_of(*arguments):
        return site.slotfs("agent", "claude", *arguments, env=env).stdout.strip()

    assert [run_of("--id", "a", first), run_of("--id", "b", second)] == ["a", "b"]
    assert run_of("--continue", f"about {first}") == "b"
    assert run_of("--resume", first) == run_of("--resume") == "a"
    assert run_of("--resume", unknown) not in ("a", "b")


def test_the_anthropic_packages_memory_tool_works_on_a_slot(site):
    assert "/memories/b.md" in site.slotfs("run", "--id", "sdk", sys.executable, "-c", MEMORY_TOOL).stdout
    assert (site.memory / "memories/b.md").read_text() == "two\nthree\n"
    site.slotfs("undo", "--run", "sdk", "--yes")
    assert not (site.memory / "memories").exists()


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"], ["--direct-scratch"]])
def test_slotfs_finds_its_run_with_an_empty_environment(common, flags):
    name = f"bare{''.join(flags)}"
    script = f"echo x >$SLOTFS_SCRATCH/{name}; exec env -i {SLOTFS} promote scratchpad/{name} notes --json"
    promoted = json.loads(common.run(script, "--id", name, *flags).stdout)
    assert promoted["source"] == f"scratchpads/default/{name}/{name}"
    assert common.json("log", f"shared/notes/{name}")[0]["run"] == name


def test_mcp_takes_the_store_from_a_client_that_strips_the_environment(site):
    done = site.sh(f"env -i HOME=$HOME {SLOTFS} mcp; true", input=INITIALIZE + "\n")
    assert done.stderr == ""
    assert site.json("runs")[0]["program"] == "slotfs mcp"
    assert not (site.root / ".local").exists()


def test_mcp_does_not_make_a_second_store_beside_a_mounted_one(site):
    done = site.slotfs("mcp", env={"HOME": str(site.root), "PATH": os.defpath}, status=2)
    assert "--home" in done.stderr
    assert not (site.root / ".local").exists()


def test_the_context_gives_the_command_and_the_tool_for_remember_and_propose(site):
    with connected(site, "mcp") as client:
        assert ".slot/remember" not in client.instructions
        assert ".slot/propose" not in client.instructions
        assert 'slotfs propose "TEXT"`, or the tool `propose`' in client.instructions
    assert "Waiting for review" in site.run("slotfs propose '{braces} are text'", "--id", "a").stdout
    site.run("echo 'Say why' | slotfs propose - --skill review --summary short --slot notes", "--id", "b")
    lesson, edit = site.json("inbox")["proposals"]
    assert (lesson["lesson"], lesson["run"]) == ("{braces} are text", "a")
    assert (edit["skill_name"], edit["skill_edit"], edit["slot"]) == ("review", "Say why", "shared/notes")
    assert "blank" in site.run("slotfs propose ' '", status=1).stderr


def test_a_placeholder_leaves_no_versions_unless_something_was_put_in_it(site):
    site.run("cd /slots/notes; mkdir .codex .git .aws; echo x >.aws/a; rm -r .codex .git .aws", "--id", "r")
    assert {row["path"] for row in site.json("log", "--all", "--run", "r")} == {".aws", ".aws/a"}
