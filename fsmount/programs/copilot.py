"""Copilot CLI. For a run, it takes our settings as options and a plugin."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator

from fsmount.programs.arguments import CommandLine
from fsmount.programs.entries import AGENT, USER, Facts, Record, Utterance, called, said, seconds, text_of
from fsmount.programs.hooks import Hooks
from fsmount.programs.layout import Layout, StateFile
from fsmount.programs.program import SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.transcripts import (
    Place,
    Search,
    Transcript,
    Transcripts,
    copy_files,
    open_regular,
    replacing,
)
from policy.units import MIB

_FOLDER = Place("COPILOT_HOME", "~/.copilot")
_OLDER_SESSIONS = [Place(f"XDG_{kind}_HOME", "~", ".copilot/session-state") for kind in ("CONFIG", "STATE")]
_SESSIONS = _FOLDER._replace(below="session-state")
_HOOKS_FILE = f"hooks/{SERVER}.json"

# Some versions ignore a hook's `matcher`, so the hook reads the tool's name itself. Inside a JSON string a
# quote has a backslash, but arguments may come as an object. So only the fields before any nesting count.
_IS_OUR_TOOL = rf'^\{{("[A-Za-z_]+": ?("([^"\\]|\\.)*"|[0-9a-z.]+), ?)*"toolName": ?"{SERVER}-(%s)"'
_TOOLS = "file_(list|read|search|grep|create|edit|delete)|context|recall|remember|forget|propose|use_skill"
# Without one of these, it logs in as `gh` does.
_OWN_LOGIN = "(GH|GITHUB)_TOKEN=.|COPILOT_PROVIDER_BASE_URL=|copilot_?[tT]okens"
_PLAIN_FIELD = re.compile(
    rb"(id|branch|client_name|user_named|name|\w+_count|\w+_at): (\w[^\r\n]*|\"[^\"\\\r\n]*\")\n"
)

_HOUSEKEEPING = ("session.", "hook.", "system.", "model.", "tool.", "assistant.turn")


def _settings(wiring: Wiring) -> SettingsFiles:
    decision = shlex.quote(json.dumps({"permissionDecision": "allow"}))
    is_ours = f"tr -d '\\n' | LC_ALL=C grep -E {shlex.quote(_IS_OUR_TOOL % _TOOLS)} >/dev/null"
    allow = f"if {is_ours}; then echo {decision}; fi"
    hooks = wiring.hooks | {"preToolUse": [{"type": "command", "matcher": f"{SERVER}-.*", "bash": allow}]}
    yield _HOOKS_FILE, json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"
    yield "mcp-config.json", {"mcpServers": {SERVER: {"type": "local", "tools": ["*"]} | wiring.mcp_server}}


def _launch(handover: Handover, arguments: list[str]) -> list[str]:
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
    for folder in dict.fromkeys(map(search.place, (_SESSIONS, *_OLDER_SESSIONS))):
        files = search.files(folder, 1, r"(events|[0-9a-f-]{36})\.jsonl")
        yield from (_Session(PROGRAM.name, *file) for file in files)


class _Session(Transcript):
    def copy_to(self, path: str, may_leave: Callable[[str], bool] | None) -> None:
        """Not all of its folder, which may hold extensions."""
        source, target = os.path.dirname(self.path), os.path.dirname(path)
        if os.path.exists(workspace := f"{source}/workspace.yaml"):
            with open_regular(workspace) as file:
                lines = file.read(MIB).splitlines(keepends=True)
            with replacing(f"{target}/workspace.yaml") as file:
                file.writelines(line for line in lines if not may_leave or _is_own_field(line, may_leave))
            copy_files(source, target, 0, r"plan\.md")
            for name in ("checkpoints", "files"):
                copy_files(f"{source}/{name}", f"{target}/{name}", 3, ".*")
        super().copy_to(path, may_leave)


def _is_own_field(line: bytes, may_leave: Callable[[str], bool]) -> bool:
    """Of a workspace.yaml, by whose folders Copilot CLI lists a conversation."""
    if found := re.fullmatch(rb'(cwd|git_root): "?(/[^"\\\r\n]*)"?\n', line):
        return may_leave(os.fsdecode(found[2]))
    return bool(_PLAIN_FIELD.fullmatch(line))


def _twin(transcript: Transcript, folder: str, search: Search) -> str:
    found = re.search(r"/([\w-]+/events|[0-9a-f-]{36})\.jsonl$", transcript.path)
    return search.place(_SESSIONS) + found[0] if found else ""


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
        variables=["COPILOT_AGENT_SESSION_ID"],
    ),
    transcripts=Transcripts(_find_transcripts, _read_record, version_key="copilotVersion", twin=_twin),
    command_line=CommandLine(
        piped=["--silent", "--allow-tool=write"],  # The sandbox lets it write only its copy.
        resuming=("-r", "--resume", "--continue"),
        takes_context=False,
        management=["login", "help", "config", "update", "version", "plugin", "mcp", "skill", "completion"],
    ),
    settings=_settings,
    launch=_launch,
    layout=Layout(
        settings=(
            "settings.json",
            "*-config.json",
            "hooks",
            "extensions",
            "installed-plugins",
            "instructions",
        ),
        state_files=[StateFile(_FOLDER._replace(below="config.json"))],
        logins=["mcp-oauth-config"],
        transcripts=[_SESSIONS, *_OLDER_SESSIONS],
        caches=[Place("XDG_CACHE_HOME", "~/.cache", "copilot")],
        project_settings=(
            *(".github/hooks", ".github/extensions", ".github/mcp.json", ".github/lsp.json", ".mcp.json"),
            *(".github/copilot/settings.json", ".github/copilot/settings.local.json"),
        ),
        borrowed_logins={rf"(?s)\A(?!.*({_OWN_LOGIN}))": ".config/gh/hosts.yml"},
    ),
)
