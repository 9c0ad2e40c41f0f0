"""Copilot CLI. For a run, it takes our settings as options and a plugin."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fsmount.programs import entries
from fsmount.programs.arguments import CommandLine
from fsmount.programs.entries import AGENT, USER, Event, Facts, Record, Result, called, said, seconds, text_of
from fsmount.programs.hooks import Hooks
from fsmount.programs.layout import Layout, StateFile
from fsmount.programs.obstacles import Layers
from fsmount.programs.program import SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.transcripts import (
    Place,
    Search,
    Transcript,
    Transcripts,
    copy_files,
    read_regular,
    replacing,
    start_of,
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

_HOUSEKEEPING = (
    *("session.", "hook.", "system.", "model.", "tool.", "assistant.turn"),
    *("subagent.", "permission.", "skill."),
)
_NAME = re.compile(rb"^(?:name|summary): (.+)", re.MULTILINE)
_TAGS = r"system[-_]reminder|system_notification|skill-context"
_SKILL = re.compile(r'The user explicitly invoked the "(/[^"\n]+)" skill|<skill-context name="([^"\n]+)"')
_REFUSAL = re.compile(
    r"(?:The user rejected this tool call|Plan not approved)\.?(?: User feedback:(.*?))?"
    r"(?:\n\nPlease update the plan.*)?\Z",
    re.DOTALL,
)
_ANSWER = re.compile(r"User (?:selected|responded):(.*)", re.DOTALL)


def _settings(wiring: Wiring) -> SettingsFiles:
    decision = shlex.quote(json.dumps({"permissionDecision": "allow"}))
    is_ours = f"tr -d '\\n' | LC_ALL=C grep -E {shlex.quote(_IS_OUR_TOOL % _TOOLS)} >/dev/null"
    allow = f"if {is_ours}; then echo {decision}; fi"
    hooks = wiring.hooks | {"preToolUse": [{"type": "command", "matcher": f"{SERVER}-.*", "bash": allow}]}
    yield _HOOKS_FILE, json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"
    yield "mcp-config.json", {"mcpServers": {SERVER: {"type": "local", "tools": ["*"]} | wiring.mcp_server}}


def _with_prompt(given: Mapping[str, Any], text: str) -> dict[str, str]:
    """Of the texts of several `userPromptSubmitted` hooks it keeps only one, so ours comes a step later."""
    prompt, text = given.get("transformedPrompt"), text.replace("</system_reminder", "<\\/system_reminder")
    changed = f"{prompt}\n\n<system_reminder>\n{text}</system_reminder>"
    # Until `setup` is run again, the hooks of release 0.3 call us at the earlier step.
    return {"modifiedTransformedPrompt": changed} if isinstance(prompt, str) else {"additionalContext": text}


def _obstacles(wiring: Wiring) -> Iterator[str]:
    return Layers([f"{_FOLDER.path()}/settings.json"]).servers("disabledMcpServers", allows=False)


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
        for path, st in search.files(folder, 1, r"(events|[0-9a-f-]{36})\.jsonl"):
            yield _Session(PROGRAM.name, path, st).named(_name_in(f"{os.path.dirname(path)}/workspace.yaml"))


def _name_in(workspace: str) -> str:
    """One of several lines is the first prompt, and no name."""
    if found := _NAME.search(start_of(workspace)):
        import yaml

        with contextlib.suppress(yaml.YAMLError, RecursionError):
            return name if isinstance(name := yaml.load(found[1][:400], yaml.BaseLoader), str) else ""
    return ""


class _Session(Transcript):
    version_key = "copilotVersion"

    def twin(self, folder: str, search: Search) -> str:
        found = re.search(r"/([\w-]+/events|[0-9a-f-]{36})\.jsonl$", self.path)
        return search.place(_SESSIONS) + found[0] if found else ""

    def copy_to(self, path: str, may_leave: Callable[[str], bool] | None) -> None:
        """Not all of its folder, which may hold extensions."""
        source, target = os.path.dirname(self.path), os.path.dirname(path)
        if os.path.exists(workspace := f"{source}/workspace.yaml"):
            lines = read_regular(workspace, MIB).splitlines(keepends=True)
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


def _read_record(record: Record, facts: Facts) -> Iterator[Event]:
    """The events of subagents are in the same file, and are left out."""
    kind, data = record["type"], record["data"]
    if kind in ("session.start", "session.resume"):
        context = data.get("context") or {}
        facts.learn(id=data.get("sessionId"), version=data.get("copilotVersion"))
        facts.learn(folder=context.get("cwd"), branch=context.get("branch"))
        facts.learn(remote=context.get("repository"), commit=context.get("headCommit"))
        facts.began = facts.began or seconds(record.get("timestamp"))
    elif kind == "session.info" and data.get("infoType") == "folder_trust":  # All that old versions tell.
        facts.learn(folder=data["message"].removeprefix("Folder ").rpartition(" has been added")[0])
    elif kind == "session.title_changed":
        facts.learn(title=data.get("title"))
    elif not (record.get("agentId") or data.get("parentToolCallId")):
        time = seconds(record.get("timestamp"))
        yield from _event(kind, data, facts, time, str(data.get("messageId") or record.get("id") or time))


def _event(kind: str, data: Record, facts: Facts, time: float, key: str) -> Iterator[Event]:
    if kind == "user.message":
        recorded, source = text_of(data["content"]), str(data.get("source") or "user")
        text = _typed(recorded) if source == "user" or source.startswith("command-") else ""
        yield from [entries.injected(recorded)] if text != recorded else ()
        facts.last = entries.digest(text.partition(" ")[0]) if text else facts.last
        yield said(USER, text, time, key)
    elif kind == "skill.invoked" and data.get("trigger") == "user-invoked":
        if facts.last != entries.digest(command := f"/{data['name']}"):
            yield said(USER, command, time, key)
    elif kind == "assistant.message":
        yield said(AGENT, text_of(data["content"]), time, key)
        for call in data.get("toolRequests") or ():
            call_id = call.get("toolCallId")
            yield called(call["name"], call.get("arguments"), time, f"{key}{call_id}", call_id)
            if call["name"] == "task_complete":
                facts.chain = entries.digest(text_of(call["arguments"].get("summary")))
    elif kind == "session.task_complete" and facts.chain != entries.digest(text_of(data.get("summary"))):
        yield said(AGENT, text_of(data.get("summary")), time, key)
    elif kind == "tool.execution_complete":
        yield _result(data, time)
    elif kind in ("abort", "session.error"):
        yield entries.cut_off(str(data.get("message") or "interrupted"), time, key)
    else:
        facts.has_unknown_records |= not kind.startswith(_HOUSEKEEPING)


def _typed(text: str) -> str:
    """It puts a skill's text in the place of the user's call."""
    if not (found := _SKILL.match(text)):
        return entries.typed_in([text], _TAGS)
    words = text.rpartition("\nARGUMENTS: ")[2] if "\nARGUMENTS: " in text else ""
    return f"{found[1] or f'/{found[2]}'} {words.removesuffix('</skill-context>')}".strip()


def _result(data: Record, time: float) -> Result:
    error = data.get("error") or {}
    text = text_of(error.get("message") or (data.get("result") or {}).get("content"))
    result = Result(str(data.get("toolCallId")), time, output=text)
    found = _REFUSAL.match(text) if error or text.startswith("Plan") else None
    if error.get("code") in ("denied", "rejected") or (found and "shellExecution" not in data):
        return result.refused(found[1] if found else "")
    if error or data.get("success") is False or re.search(r"exit code [1-9]\d*>\s*\Z", text[-40:]):
        return result.failed(text)
    if text.startswith(("Plan approved", "Agent started in background", "Agent is still running")):
        return result._replace(output="")
    return result._replace(answers={"0": found[1]}) if (found := _ANSWER.match(text)) else result


PROGRAM: AgentProgram = AgentProgram(
    name="copilot",
    title="Copilot CLI",
    package="@github/copilot",
    folder=_FOLDER,
    hooks=Hooks(
        _HOOKS_FILE,
        events={
            "start": "sessionStart",
            "prompt": "userPromptTransformed",
            "turn": "agentStop",
            "compact": "preCompact",
            "end": "sessionEnd",
            "result": "postToolUse",
            "subagent": "subagentStart",
        },
        matchers={"result": "view|create|edit|str_replace_editor|apply_patch|bash"},
        rewrites={"prompt": _with_prompt},
        entry=lambda line, _: {"type": "command", "bash": line, "timeoutSec": 5},
        form=lambda _, reply: {"additionalContext": reply.text},  # It has no way to show a notice.
        takes_text_at_start=False,  # It drops start text at a resume, and keeps a prompt's.
        variables=["COPILOT_AGENT_SESSION_ID"],
    ),
    transcripts=Transcripts(_find_transcripts, _read_record),
    command_line=CommandLine(
        piped=["--silent", "--allow-tool=write"],  # The sandbox lets it write only its copy.
        resuming=("-r", "--resume", "--continue"),
        takes_context=False,
        management=["login", "help", "config", "update", "version", "plugin", "mcp", "skill", "completion"],
    ),
    settings=_settings,
    launch=_launch,
    obstacles=_obstacles,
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
