"""What each program is told in the midst of work: a hand-off, lessons for subagents, and notes at calls."""

import contextlib
import json
import os
import re
import subprocess

import psutil
import pytest

from tests.programs.real.conversing import QWEN_ASKS, SUBAGENT
from tests.programs.real.model import ASIDE, ERRAND
from tests.programs.real.rig import BEFORE_PROMPT, CODEX_CONFIG, GEMINI_SETTINGS
from tests.programs.real.test_setup import HEADING, MAY_USE_SHELL, NAMES, each_program, runs_when_idle, set_up
from tests.support.site import SLOTFS, eventually

TASK = "Round the tax in billing half up. Leave the exporter alone."
LESSON = "Amounts in billing/tax.py are Decimals, never floats"
REMEDY = "If a deploy says walrus-7 refused the handshake, start the VPN"
FAILING = ["shell", "echo 'fatal: walrus-7 refused the hand''shake' >&2; exit 3"]


def reading(name, path):
    return {
        "claude": ["tool", "Read", {"file_path": str(path)}],
        "codex": ["shell", f"sed -n 1,20p {path}"],
        "opencode": ["tool", "read", {"filePath": str(path)}],
        "copilot": ["tool", "view", {"path": str(path)}],
    }.get(name, ["tool", "read_file", {"file_path": str(path)}])


def with_notes(rig, shop):
    rig.slotfs("init", cwd=shop)
    (rig.tree / "missions/shop/lessons.md").write_text(f"- {LESSON}\n")
    (rig.tree / "missions/shop/ops.md").write_text(f"- {REMEDY}\n- Edits to rates.csv need a review\n")
    rig.put("shop/billing/tax.py", "rate = 19\n")
    return shop


def arguments(name, prompt):
    words = BEFORE_PROMPT[name]
    at = 0 if words[0].startswith("-") else 1
    return [*words[:at], *MAY_USE_SHELL[name], *words[at:], prompt]


@contextlib.contextmanager
def rate_limited(rig, name, folder):
    """A program that goes on retrying is frozen, so that it stays open and does not get the next script."""
    program = rig.spawn(*rig.isolated(name, *arguments(name, TASK)), cwd=folder, stdin=subprocess.DEVNULL)
    eventually(lambda: len(rig.requests) > 1, 90)
    eventually(lambda: len(rig.requests) > 2 or program.poll() is not None, 90)
    frozen = [] if program.poll() is not None else [top := psutil.Process(program.pid), *top.children(True)]
    try:
        for process in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def errands(rig):
    return (rig.model / "errands.jsonl").read_text().splitlines()


def show(request, start):
    """For `-s`: what the model reads."""
    for found in re.findall(rf'{start}(?:[^"\\]|\\.)*', request):
        print("\n" + json.loads(f'"{found}"')[:1800])


@each_program
def test_a_turn_that_ends_in_a_rate_limit_is_handed_to_the_next_program(rig, name):
    shop, successor = set_up(rig), NAMES[NAMES.index(name) - 1]
    rig.call(["git", "checkout", "-qb", "fix-tax"], cwd=shop)
    rig.script(["edit", f"{shop}/tax.py", "rate = 19\n"], ["error", 429, "Rate limit reached"])
    with rate_limited(rig, name, shop):
        rig.script()
        rig.ask(successor, shop, "Mach bitte weiter")
    request = rig.requests[0].replace("&gt;", ">")
    show(request, "## Where the latest")
    assert request.count("## Where the latest conversation") == 1
    assert request.count(f"> {TASK}\\n") == 1
    assert "on branch `fix-tax`" in request
    assert "changed:\\n> tax.py\\n" in request
    assert "cut off" in request
    assert os.path.isfile(re.search(r"Its page: (\S+)", request)[1])
    runs_when_idle(rig)
    pages = eventually(lambda: [p for p in rig.store.glob("conversations/shop/*") if "Mach" in p.read_text()])
    assert "Round the tax" not in pages[0].read_text()


def test_a_hand_off_is_current_while_claude_code_stays_open_after_a_rate_limit(rig):
    shop = set_up(rig)
    trusted = {"hasCompletedOnboarding": True, "projects": {str(shop): {"hasTrustDialogAccepted": True}}}
    approved = {"customApiKeyResponses": {"approved": ["dummy"]}}
    rig.put(
        ".claude.json", json.dumps(json.loads((rig.root / ".claude.json").read_text()) | trusted | approved)
    )
    rig.script(["edit", f"{shop}/tax.py", "rate = 19\n"], ["error", 429, "Rate limit reached"])
    with rig.terminal(shop, "claude", "--allowedTools=Write", "--", TASK) as terminal:
        terminal.wait_for("Rate limit reached")
        rig.script()
        rig.ask("codex", shop, "carry on")
        show(rig.requests[0], "## Where the latest")
        assert "changed:\\n> tax.py\\n- That turn was cut off: " in rig.requests[0]


@each_program
def test_after_a_compaction_it_has_the_users_own_words(rig, name):
    rig.put(".codex/config.toml", CODEX_CONFIG + "model_auto_compact_token_limit = 100000\n")
    rig.put(".gemini/settings.json", json.dumps(GEMINI_SETTINGS | {"model": {"compressionThreshold": 0.1}}))
    shop = set_up(rig, name)
    again = {"codex": ["resume", "--last"], "gemini": ["--resume", "latest"]}.get(name, ["--continue"])
    rig.script()
    rig.ask(name, shop, TASK)
    rig.script(["shell", "true"], tokens=195_000)
    rig.ask(name, shop, "No, keep the old rate for Austria", *MAY_USE_SHELL[name], *again)
    for prompt in [*["/compact"] * (name in ("claude", "copilot")), "Go on"]:
        rig.script()
        rig.ask(name, shop, prompt, *again)
    request = rig.requests[-1].replace("&gt;", ">")
    show(request, "## What the user said")
    assert request.count(f"- The user said:\\n> {TASK}\\n") == 1
    assert request.count("- The user said:\\n> No, keep the old rate for Austria\\n") == 1


@each_program
@pytest.mark.parametrize("start", ["plainly", "sandboxed"])
def test_a_subagent_gets_the_lessons_and_both_get_the_note_on_a_file(rig, name, start):
    shop = with_notes(rig, set_up(rig, name) if start == "plainly" else rig.project("shop"))
    read = reading(name, shop / "billing/tax.py")
    rig.script(SUBAGENT[name], *[["shell", "sleep 4"]] * (name == "codex"), read, errand=[read])
    if start == "plainly":
        rig.ask(name, shop, "Do the work", *MAY_USE_SHELL[name])
    else:
        rig.call(rig.isolated(SLOTFS, "agent", name, "--", *arguments(name, "Do the work")), cwd=shop)
    first, second, *_ = errands(rig)
    is_at_start = name != "qwen"  # Its own subagents' prompts have no place for a hook's text.
    show(second, HEADING)
    assert first.count(LESSON) == is_at_start
    assert ('slotfs recall \\"WORDS\\"' in first) == is_at_start
    assert "the tool `recall`" in second
    assert second.count(LESSON) == 2
    assert rig.requests[-1].count(LESSON) == 2
    runs_when_idle(rig)
    page = eventually(lambda: next(rig.store.glob("conversations/shop/*"), None))
    assert "Memory of mission" not in page.read_text()


@pytest.mark.parametrize("start", ["plainly", "sandboxed"])
def test_a_subagent_that_the_user_has_written_for_gemini_cli_gets_the_lessons_once(rig, start):
    shop = with_notes(rig, set_up(rig, "gemini"))
    rig.put(".gemini/agents/reviewer.md", "---\nname: reviewer\ndescription: Reviews\n---\nReview it.\n")
    read = reading("gemini", rig.put("shop/notes.txt", "Nothing\n"))
    rig.script(["tool", "invoke_agent", {"agent_name": "reviewer", "prompt": ERRAND}], errand=[read, read])
    command = ["gemini"] if start == "plainly" else [SLOTFS, "agent", "gemini", "--"]
    rig.call(rig.isolated(*command, *arguments("gemini", "Do the work")), cwd=shop)
    assert [request.count(LESSON) for request in errands(rig)[:3]] == [start == "sandboxed", 1, 1]
    assert rig.requests[-1].count(LESSON) == 1


@each_program
def test_a_note_comes_once_with_its_file_or_its_error_and_why_knows(rig, name):
    shop = with_notes(rig, set_up(rig, name))
    read, edit = reading(name, shop / "billing/tax.py"), ["edit", f"{shop}/rates.csv", "19\n"]
    rig.script(["shell", "echo fine"], read, read, FAILING, FAILING, edit)
    rig.ask(name, shop, "Do the work", *MAY_USE_SHELL[name])
    show(rig.requests[-1], "From slotfs memory")
    assert [request.count("From slotfs memory") for request in rig.requests] == [0, 0, 1, 1, 2, 2, 3]
    assert [request.count(LESSON) for request in rig.requests[1:3]] == [1, 2]
    assert [request.count(REMEDY) for request in rig.requests[3:5]] == [0, 1]
    assert "rates.csv need a review" in rig.requests[-1]
    assert (shop / "rates.csv").read_text() == "19\n"
    (run,) = runs_when_idle(rig)
    assert run["id"] in rig.slotfs("why", "start the VPN", cwd=shop).stdout


@each_program
@pytest.mark.parametrize("is_on_path", [False, True])
def test_the_command_that_the_context_names_works_in_its_shell_without_approval(rig, name, is_on_path):
    rig.call(rig.isolated(SLOTFS, "setup", name, "--yes"))
    rig.variables["PATH"] += f":{os.path.dirname(SLOTFS)}" * is_on_path
    shop = rig.project("shop")
    rig.script()
    rig.ask(name, shop, "Hello")
    command = re.search(r"`(\S+) remember ", rig.requests[0])[1]
    assert command == ("slotfs" if is_on_path and name != "codex" else os.path.realpath(SLOTFS))
    rig.script(["shell", f"{command} remember 'from the command'"])
    rig.ask(name, shop, "Do the work", *{"copilot": MAY_USE_SHELL[name], "qwen": QWEN_ASKS}.get(name, ()))
    assert "from the command" in (rig.tree / "missions/shop/memory.md").read_text(), rig.results


def test_opencode_has_one_system_message_and_no_memory_in_its_title_request(rig):
    shop = set_up(rig, "opencode")
    rig.script()
    rig.ask("opencode", shop, "Hello")
    (system,) = (one for one in json.loads(rig.requests[0])["messages"] if one["role"] == "system")
    assert HEADING in system["content"]
    asides = (rig.model / "asides.jsonl").read_text()
    assert "title generator" in asides
    assert HEADING not in asides


@pytest.mark.parametrize("file", ["a", "z"])
def test_copilot_keeps_both_our_text_and_that_of_the_users_prompt_hook(rig, file):
    shop = set_up(rig, "copilot")
    hook = {"type": "command", "bash": f"echo '{json.dumps({'additionalContext': ASIDE})}'"}
    rig.put(
        f".copilot/hooks/{file}.json", json.dumps({"version": 1, "hooks": {"userPromptSubmitted": [hook]}})
    )
    rig.script()
    rig.ask("copilot", shop, "Hello there")
    assert [rig.requests[0].count(text) for text in (HEADING, ASIDE, "Hello there")] == [1, 1, 1]
