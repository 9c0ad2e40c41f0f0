"""In a sandbox, each program has only its project's conversations, and changes nothing that runs outside."""

import json
import re

import pytest

from fsmount.programs.known import find_transcripts
from fsmount.programs.transcripts import Search
from tests.programs.real.conversing import ALLOW
from tests.programs.real.rig import BEFORE_PROMPT, CODEX_CONFIG, HEADLESS
from tests.support.site import SLOTFS

each_program = pytest.mark.parametrize("name", HEADLESS)
MAY_USE_SHELL = ALLOW | {"codex": ["--yolo"], "copilot": ["--allow-all"]}
LATEST = {"codex": ["resume", "--last"], "gemini": ["--resume", "latest"]}
SETTINGS = {
    "claude": ".claude/settings.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "opencode": ".config/opencode/opencode.json",
    "copilot": ".copilot/mcp-config.json",
    "qwen": ".qwen/settings.json",
}


def ask_inside(rig, name, folder, prompt, *arguments):
    words = BEFORE_PROMPT[name]
    at = 0 if words[0].startswith("-") else 1
    command = [SLOTFS, "agent", name, "--", *words[:at], *arguments, *words[at:], prompt]
    return rig.call(rig.isolated(*command), cwd=folder)


@each_program
@pytest.mark.parametrize("first", ["inside", "outside"])
def test_a_conversation_goes_on_inside_and_outside_by_turns(rig, name, first):
    shop, other, said = rig.project("a/shop"), rig.project("b/shop"), []
    rig.configure("policy { prompt_recall = false }")
    rig.script()
    rig.ask(name, other, "Say okapi")
    for turn, word in enumerate(("aardvark", "bison", "coyote", "dingo")):
        rig.script()
        arguments = LATEST.get(name, ["--continue"]) if turn else []
        if turn % 2 == (first == "outside"):
            done = ask_inside(rig, name, shop, f"Say {word}", *arguments)
            assert not re.search("cannot be resumed|Each side|up to date", done.stderr)
        else:
            rig.ask(name, shop, f"Say {word}", *arguments)
        said.append(word)
        assert [word for word in said if f"Say {word}" not in rig.requests[-1]] == []
        assert "Say okapi" not in rig.requests[-1]
    with Search(rig.variables, store=str(rig.store)) as search:
        missions = sorted(
            str(one.mission) for one in find_transcripts(search) if "okapi" not in str([*one.chunks()])
        )
    assert set(missions) == {"shop"}


@each_program
def test_it_finds_no_other_projects_words_and_changes_no_settings(rig, name):
    shop, other = rig.project("shop"), rig.project("other")
    rig.put(".claude/settings.json", "{}")
    rig.put(".copilot/mcp-config.json", '{"mcpServers": {}}')
    rig.script()
    for program in {name, "claude", "codex"}:
        rig.ask(program, other, "The price is MADEUP7")
    ask_inside(rig, name, other, "The price is MADEUP7")
    before = {path: (rig.root / path).read_bytes() for path in (*SETTINGS.values(), ".claude.json")}
    places = ".claude* .codex .gemini .copilot .local .cache/opencode data"
    rig.put(
        "shop/try",
        f"""cd; echo found=$(grep -rls 'MADEUP[7]' {places} | wc -l)
        for file in {" ".join(SETTINGS.values())}; do echo >>$file; done; echo ' ' >>.claude.json""",
    )
    rig.script(["shell", "sh try"])
    ask_inside(rig, name, shop, "Do the work", *MAY_USE_SHELL[name])
    assert "found=0" in rig.results[0]
    assert {path: (rig.root / path).read_bytes() for path in before} == before


def test_claude_and_codex_are_logged_in_by_their_files(rig):
    del rig.variables["ANTHROPIC_API_KEY"], rig.variables["OPENAI_API_KEY"]
    token = {"accessToken": "dummy", "refreshToken": "dummy", "expiresAt": 4e12, "scopes": ["user:inference"]}
    rig.put(".claude/.credentials.json", json.dumps({"claudeAiOauth": token}))
    rig.put(".codex/auth.json", '{"OPENAI_API_KEY": "dummy"}')
    rig.put(".codex/config.toml", "")
    shop = rig.project("shop")

    def inside(name, *words, **options):
        return rig.call(rig.isolated(SLOTFS, "agent", name, "--", *words), cwd=shop, **options)

    assert json.loads(inside("claude", "auth", "status").stdout)["loggedIn"]
    assert "API key configured" in inside("codex", "login", "status").stderr


def test_a_read_only_codex_stays_so_where_its_sandbox_cannot_nest(rig):
    rig.put(".codex/config.toml", CODEX_CONFIG.replace("workspace-write", "read-only"))
    calls = (["shell", "slotfs remember kept"], ["shell", "touch made .git/made"])
    done = rig.drive("codex", rig.project("shop"), *calls, as_root=True)
    assert "slotfs's is on, and read-only" in done.stderr
    assert "Remembered" in rig.results[0]
    assert rig.results[1].count("Read-only file system") == 2


def test_copilots_hook_approves_only_our_tools_even_without_its_matcher(rig):
    rig.call(rig.isolated(SLOTFS, "setup", "copilot", "--yes"))
    settings = json.loads((file := rig.root / ".copilot/hooks/slotfs.json").read_text())
    del settings["hooks"]["preToolUse"][0]["matcher"]
    file.write_text(json.dumps(settings))
    shop = rig.project("shop")
    rig.script(
        ["mcp", "slotfs", "remember", {"text": "kept"}], ["shell", 'touch made # "toolName":"slotfs-recall"']
    )
    rig.ask("copilot", shop, "Do the work")
    assert "file_bytes" in rig.results[0]
    assert not (shop / "made").exists()
