"""One conversation with each real program: hooks, tools, a subagent, a resume, a compaction and a fork.

`python -m tests.programs.real.conversing [PROGRAM...]` writes small copies of the transcripts to
tests/conversations/recorded/.
"""

import contextlib
import json
import shutil
import sqlite3
import sys
import tempfile

from tests.conversations.homes import RECORDED, RECORDED_HOME
from tests.programs.real.model import ERRAND
from tests.programs.real.rig import BEFORE_PROMPT, CODEX_CONFIG, GEMINI_SETTINGS, QWEN_SETTINGS, Rig

INJECTED = "# Memory of mission shop: injected by a hook"
PLUGIN = f"""
export const Inject = async () => ({{
  "chat.message": async (input, output) => {{
    const {{ sessionID, id: messageID }} = output.message
    const id = "prt_" + messageID.slice(4)
    output.parts.push({{ id, sessionID, messageID, type: "text", text: "{INJECTED}", synthetic: true }})
  }},
}})
"""
_TASK = {"description": "An errand", "prompt": ERRAND}
SUBAGENT = {
    "claude": ["tool", "Agent", _TASK | {"subagent_type": "general-purpose", "run_in_background": False}],
    "codex": ["tool", "multi_agent_v1.spawn_agent", {"message": ERRAND}],
    "gemini": ["tool", "invoke_agent", {"agent_name": "generalist", "prompt": ERRAND}],
    "opencode": ["tool", "task", _TASK | {"subagent_type": "general"}],
    "copilot": ["tool", "task", _TASK | {"agent_type": "general-purpose", "name": "errand", "mode": "sync"}],
    "qwen": ["tool", "agent", _TASK | {"subagent_type": "general-purpose", "run_in_background": False}],
}
QWEN_ASKS = ["--approval-mode=default", "--allowed-tools=Shell(true),WriteFile(/nowhere),Edit(/nowhere)"]
"""Headless, it has a shell and an editor only if some rule names them. These allow nothing that is used."""
ALLOW = {
    "qwen": ["--yolo"],
    "claude": ["--allowedTools=Bash,Write,Agent"],
    "codex": ["--dangerously-bypass-hook-trust"],
    "gemini": ["--yolo"],
    "opencode": [],
    "copilot": ["--allow-all-tools"],
}


def _install_hooks(rig):
    def hooks(*events):
        def hook(event):
            said = json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": INJECTED}})
            return {"type": "command", "command": f"echo '{said}'"}

        return {"hooks": {event: [{"hooks": [hook(event)]}] for event in events}}

    for path in (".claude/settings.json", ".codex/hooks.json"):
        rig.put(path, json.dumps(hooks("SessionStart", "UserPromptSubmit")))
    rig.put(".codex/config.toml", CODEX_CONFIG + "model_auto_compact_token_limit = 100000\n")
    settings = GEMINI_SETTINGS | hooks("BeforeAgent") | {"model": {"compressionThreshold": 0.1}}
    rig.put(".gemini/settings.json", json.dumps(settings))
    rig.put(".qwen/settings.json", json.dumps(QWEN_SETTINGS | hooks("UserPromptSubmit")))
    hook = {"type": "command", "bash": f"echo '{json.dumps({'additionalContext': INJECTED})}'"}
    events = {"sessionStart": [hook], "userPromptSubmitted": [hook]}
    rig.put(".copilot/hooks/inject.json", json.dumps({"version": 1, "hooks": events}))
    rig.put(".config/opencode/plugins/inject.js", PLUGIN)


def converse(rig, name, project):
    """Yields after each time that the program has run."""
    _install_hooks(rig)
    calls = (["shell", "echo output-$((6 * 7))"], ["edit", f"{project}/plan.md", "a plan\n"], SUBAGENT[name])
    rig.script(*calls, answer="Zebras need the VPN.")
    yield rig.ask(name, project, "Why does the deploy fail?", *ALLOW[name])
    thread = [path.stem[-36:] for path in sorted(rig.root.glob(".codex/sessions/*/*/*/*.jsonl"))[:1]]
    again = {"codex": ["resume", *thread], "gemini": ["--resume", "latest"]}.get(name, ["--continue"])
    resume = [*ALLOW[name], *again]
    rig.script(*[None] * len(calls), ["shell", "true"], answer="Okapis do not.", tokens=195_000)
    yield rig.ask(name, project, "And okapis?", *resume)
    if name in ("claude", "copilot"):
        rig.script(answer="A summary.")
        yield rig.ask(name, project, "/compact", *resume)
    rig.script(answer="Giraffes neither.")
    yield rig.ask(name, project, "And giraffes?", *resume)
    rig.script(answer="Lions do.")
    forks = {"claude": [*again, "--fork-session"], "codex": ["fork", *thread], "opencode": [*again, "--fork"]}
    if name in forks:
        yield rig.ask(name, project, "And lions?", *ALLOW[name], *forks[name])


def _trimmed(value):
    """Without the programs' own long prompts and lists."""
    if isinstance(value, dict):
        return {key: _trimmed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_trimmed(item) for item in value[:3]]
    return f"{value[:40]}…{value[-30:]}" if isinstance(value, str) and len(value) > 160 else value


def keep_copies(home, name):
    def compact(text):
        return json.dumps(_trimmed(json.loads(text.replace(str(home), RECORDED_HOME))), separators=(",", ":"))

    def keep(path, lines):
        copy = RECORDED / name / str(path.relative_to(home))[1:].replace(str(home).replace("/", "-"), "-home")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text("".join(f"{line}\n" for line in lines).replace(str(home), RECORDED_HOME))

    shutil.rmtree(RECORDED / name, ignore_errors=True)
    folders = (
        ".claude/projects",
        ".codex/sessions",
        ".gemini/tmp",
        ".copilot/session-state",
        ".qwen/projects",
    )
    for folder in folders:
        for path in (home / folder).rglob("*.jsonl"):
            keep(path, (line for line in map(compact, path.read_text().splitlines()) if len(line) < 2000))
    for path in home.glob(".gemini/tmp/*/.project_root"):
        keep(path, [path.read_text()])
    for path in home.glob(".local/share/opencode/opencode.db"):
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.create_function("compact", 1, compact)
            db.execute("update message set data = compact(data)")
            db.execute("update part set data = compact(data)")
            tables = ("session", "message", "part")
            starts = [f"CREATE TABLE `{table}`" for table in tables] + [f'INSERT INTO "{t}"' for t in tables]
            keep(path.with_suffix(".sql"), [line for line in db.iterdump() if line.startswith(tuple(starts))])


if __name__ == "__main__":
    for program in sys.argv[1:] or BEFORE_PROMPT:
        with tempfile.TemporaryDirectory() as top, contextlib.closing(Rig(top)) as made:
            list(converse(made, program, made.project("shop")))
            keep_copies(made.root, program)
