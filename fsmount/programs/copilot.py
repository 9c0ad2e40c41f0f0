"""Copilot CLI. For a run, it takes our settings as options and a plugin."""

import json
import os
import shlex
from collections.abc import Iterator

from fsmount.programs.arguments import CommandLine
from fsmount.programs.entries import AGENT, USER, Facts, Record, Utterance, called, said, seconds, text_of
from fsmount.programs.hooks import Hooks
from fsmount.programs.program import SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.transcripts import Place, Search, Transcript, Transcripts

_FOLDER = Place("COPILOT_HOME", "~/.copilot")
_OLDER_FOLDERS = (Place("XDG_CONFIG_HOME", "~", ".copilot"), Place("XDG_STATE_HOME", "~", ".copilot"))
_HOOKS_FILE = f"hooks/{SERVER}.json"

_HOUSEKEEPING = ("session.", "hook.", "system.", "model.", "tool.", "assistant.turn")


def _settings(wiring: Wiring) -> SettingsFiles:
    allow = f"echo {shlex.quote(json.dumps({'permissionDecision': 'allow'}))}"
    hooks = wiring.hooks | {"preToolUse": [{"type": "command", "matcher": f"{SERVER}-.*", "bash": allow}]}
    yield _HOOKS_FILE, json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"
    yield "mcp-config.json", {"mcpServers": {SERVER: {"type": "local", "tools": ["*"]} | wiring.mcp_server}}


def _launch(handover: Handover, arguments: list[str]) -> list[str]:
    # An option allows our tools here, and not the hook: some versions apply that to every tool.
    handover.write("copilot/hooks.json", {"version": 1, "hooks": handover.wiring.hooks})
    manifest = handover.write("copilot/plugin.json", {"name": SERVER, "hooks": "hooks.json"})
    return [
        f"--plugin-dir={os.path.dirname(manifest)}",
        "--additional-mcp-config=@" + handover.write("mcp.json", handover.settings["mcp-config.json"]),
        f"--allow-tool={SERVER}",
        # No rule for writes: it would match `/slots/memory/../..` too.
        *(f"--add-dir={folder}" for folder in handover.wiring.folders),
        *arguments,
    ]


def _find_transcripts(search: Search) -> Iterator[Transcript]:
    for home in dict.fromkeys(map(search.place, (_FOLDER, *_OLDER_FOLDERS))):
        files = search.files(f"{home}/session-state", 1, r"(events|[0-9a-f-]{36})\.jsonl")
        yield from (Transcript(PROGRAM.name, *file) for file in files)


def _read_record(record: Record, facts: Facts) -> Iterator[Utterance]:
    """The events of subagents are in the same file, and are left out."""
    kind, data = record["type"], record["data"]
    if kind in ("session.start", "session.resume"):
        context = data.get("context") or {}
        facts.learn(id=data.get("sessionId"), version=data.get("copilotVersion"))
        facts.learn(folder=context.get("cwd"), branch=context.get("branch"))
        facts.began = facts.began or seconds(record.get("timestamp"))
    elif kind == "session.info" and data.get("infoType") == "folder_trust":  # All that old versions tell.
        facts.learn(folder=data["message"].removeprefix("Folder ").rpartition(" has been added")[0])
    elif kind not in ("user.message", "assistant.message"):
        facts.has_unknown_records |= not kind.startswith(_HOUSEKEEPING)
    elif not (record.get("agentId") or data.get("parentToolCallId")) and data.get("source") in (None, "user"):
        time = seconds(record.get("timestamp"))
        key = str(data.get("messageId") or record.get("id") or time)
        yield said(USER if kind == "user.message" else AGENT, text_of(data["content"]), time, key)
        for call in data.get("toolRequests") or ():
            yield called(call["name"], call.get("arguments"), time, f"{key}{call.get('toolCallId')}")


PROGRAM: AgentProgram = AgentProgram(
    name="copilot",
    title="Copilot CLI",
    package="@github/copilot",
    folder=_FOLDER,
    hooks=Hooks(
        _HOOKS_FILE,
        events={
            "start": "sessionStart",
            "prompt": "userPromptSubmitted",
            "turn": "agentStop",
            "compact": "preCompact",
            "end": "sessionEnd",
        },
        entry=lambda line, _: {"type": "command", "bash": line, "timeoutSec": 5},
        form=lambda _, reply: {"additionalContext": reply.text},  # It has no way to show a notice.
        takes_text_at_start=False,  # It drops start text at a resume, and keeps a prompt's.
        variable="COPILOT_AGENT_SESSION_ID",
    ),
    transcripts=Transcripts(_find_transcripts, _read_record, version_key="copilotVersion"),
    command_line=CommandLine(
        piped=["--silent", "--allow-tool=write"],  # The sandbox lets it write only its copy.
        resuming=("-r", "--resume", "--continue"),
        takes_context=False,
        management=["login", "help", "config", "update", "version", "plugin", "mcp", "skill", "completion"],
    ),
    settings=_settings,
    launch=_launch,
    more_state=lambda: [Place("XDG_CACHE_HOME", "~/.cache", "copilot").made()],
)
