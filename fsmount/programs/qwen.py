"""Qwen Code. For a run, it takes our settings as the system's defaults."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from fsmount.host.worktrees import find_work_tree
from fsmount.programs import entries
from fsmount.programs.arguments import CommandLine
from fsmount.programs.auto_memory import AutoMemory, NotesFolder
from fsmount.programs.entries import AGENT, USER, Event, Facts, Record, Result, called, said, seconds, text_of
from fsmount.programs.hooks import USUAL_EVENTS, Hooks
from fsmount.programs.layout import Layout
from fsmount.programs.obstacles import Layers
from fsmount.programs.program import COMMANDS, SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.settings_files import extended, setting_in, settings_in
from fsmount.programs.transcripts import Place, Search, Transcript, Transcripts, dashed
from policy.names import SANDBOX_SLOTS

_FOLDER = Place("QWEN_HOME", "~/.qwen")
_PROJECTS = _FOLDER._replace(below="projects")
_DEFAULTS = Place("QWEN_CODE_SYSTEM_DEFAULTS_PATH", "/etc/qwen-code/system-defaults.json")
_SYSTEM = Place("QWEN_CODE_SYSTEM_SETTINGS_PATH", "/etc/qwen-code/settings.json")
_MOVING_NOTES = (
    *("QWEN_RUNTIME_DIR", "QWEN_CODE_MEMORY_BASE_DIR"),
    *("QWEN_CODE_MEMORY_LOCAL", "QWEN_CODE_MEMORY_PROJECT_SCOPE"),
)

_EDITS = f"Edit(/{SANDBOX_SLOTS}/**),WriteFile(/{SANDBOX_SLOTS}/**)"
"""For a clean-up, which is headless and edits its copy of a memory."""

_TAGS = "system-reminder|qwen:[\\w-]+"
_REFUSAL = re.compile(
    r"\A(?:User declined to answer|Plan execution was not approved"
    r"|\[Operation Cancelled\] Reason: (?:User did not allow tool call|Tool call cancelled.*|(.*)))",
    re.DOTALL,
)


def _settings(wiring: Wiring) -> SettingsFiles:
    # Under a tool's own name, a rule would also switch that tool on for headless runs, which lack it.
    files = (f"{tool}(/{folder}/**)" for folder in wiring.folders for tool in ("Read", "Write"))
    allowed = [*(f"Bash({command} *)" for command in COMMANDS), *files]
    server = wiring.mcp_server | {"trust": True}
    yield (
        "settings.json",
        {"hooks": wiring.hooks, "mcpServers": {SERVER: server}, "permissions": {"allow": allowed}},
    )


def _settings_files(folder: str, environment: Mapping[str, str]) -> list[str]:
    """Weakest first."""
    user, project = f"{_FOLDER.path(environment)}/settings.json", f"{folder}/.qwen/settings.json"
    return [_DEFAULTS.path(environment), user, project, _SYSTEM.path(environment)]


def _obstacles(wiring: Wiring) -> Iterator[str]:
    layers = Layers(_settings_files(os.getcwd(), os.environ), [_SYSTEM.path()])
    yield from layers.switch("disableAllHooks", off=True)
    yield from layers.servers("mcp.allowed", allows=True)
    yield from layers.servers("mcp.excluded", allows=False)


def _launch(handover: Handover, arguments: list[str]) -> list[str]:
    settings = extended(settings_in(_DEFAULTS.path()), handover.settings["settings.json"])
    handover.variables[_DEFAULTS.variable] = handover.write("qwen.json", settings)
    return arguments


def _loads_notes(folder: str, environment: Mapping[str, str], arguments: Sequence[str]) -> bool:
    files = _settings_files(folder, environment)
    return not (
        setting_in(files, "memory.enableManagedAutoMemory")[0] is False
        or setting_in(files, "advanced.runtimeOutputDir")[0]
        or any(map(environment.get, _MOVING_NOTES))
        or {"--bare", "--safe-mode"} & set(arguments)
    )


def _notes_folder(folder: str, search: Search, makes: bool) -> NotesFolder:
    """Each work tree has its own."""
    top = tree.top if (tree := find_work_tree(folder)) else folder
    return NotesFolder(f"{search.place(_PROJECTS)}/{dashed(top)}/memory", top)


def _find_transcripts(search: Search) -> Iterator[Transcript]:
    for path, st in search.files(search.place(_PROJECTS), 2, r"[0-9a-f-]{36}\.jsonl"):
        yield _Chat(PROGRAM.name, path, st)


class _Chat(Transcript):
    def twin(self, folder: str, search: Search) -> str:
        return f"{search.place(_PROJECTS)}/{dashed(folder)}/chats/{os.path.basename(self.path)}"


def _read_record(record: Record, facts: Facts) -> Iterator[Event]:
    kind, time, key = record["type"], seconds(record.get("timestamp")), str(record["uuid"])
    facts.learn(id=record["sessionId"], folder=record.get("cwd"), branch=record.get("gitBranch"))
    facts.learn(version=record.get("version"))
    facts.began, about = facts.began or time, record.get("systemPayload") or {}
    parts = (record.get("message") or {}).get("parts") or []
    if kind == "user" and record.get("subtype") in (None, "mid_turn_user_message"):
        yield said(
            USER, about.get("displayText") or entries.typed_in(entries.texts_of(parts), _TAGS), time, key
        )
    elif kind == "assistant":
        yield said(AGENT, text_of(parts), time, key)
        for call in (part["functionCall"] for part in parts if "functionCall" in part):
            yield called(call["name"], call.get("args"), time, f"{key}{call.get('id')}", call.get("id"))
    elif kind == "tool_result":
        shown = (record.get("toolCallResult") or {}).get("resultDisplay")
        yield from (
            _result(part["functionResponse"], shown, time) for part in parts if "functionResponse" in part
        )
    elif record.get("subtype") == "custom_title":
        facts.title = str(about["customTitle"] or "")
    elif record.get("subtype") == "ui_telemetry" and about["uiEvent"]["event.name"] == "qwen-code.api_error":
        yield entries.cut_off(
            about["uiEvent"].get("error_message") or "", time, record.get("parentUuid") or key
        )
    facts.has_unknown_records |= kind not in ("user", "assistant", "tool_result", "system")


def _result(reply: Record, shown: object, time: float) -> Result:
    error, output = (str(reply["response"].get(name) or "") for name in ("error", "output"))
    result = Result(str(reply.get("id")), time, output="" if reply["name"] == "exit_plan_mode" else output)
    if found := _REFUSAL.search((error or output)[:2000]):
        return result.refused(found[1])
    if error:
        printed = error.partition("\nOutput: ")[2].rpartition("\nError: ")[0]
        return result.failed(printed or error)
    answers = (shown.get("answers") if isinstance(shown, dict) else None) or ()
    return result._replace(answers={one["question"]: one["answer"] for one in answers})


PROGRAM: AgentProgram = AgentProgram(
    name="qwen",
    title="Qwen Code",
    package="@qwen-code/qwen-code",
    folder=_FOLDER,
    hooks=Hooks(
        "settings.json",
        # It puts a hook's text only into a subagent's prompt that asks for that, and its own do not.
        events={moment: event for moment, event in USUAL_EVENTS.items() if moment != "subagent"},
        misses_subagents=True,
        matchers={
            "result": "^(read_file|write_file|edit|run_shell_command)$",
            "failure": "^run_shell_command$",
        },
        takes_text_at_start=False,  # That goes into the system prompt, and is gone after a resume.
        variables=["QWEN_CODE_SESSION_ID"],
    ),
    transcripts=Transcripts(_find_transcripts, _read_record),
    command_line=CommandLine(
        piped=["--approval-mode=default", f"--allowed-tools={_EDITS}", "-p", "Do as the text above says."],
        resuming=("-r", "--resume", "-c", "--continue"),
        takes_context=False,
        management=["mcp", "extensions", "hooks", "auth"],
    ),
    settings=_settings,
    launch=_launch,
    obstacles=_obstacles,
    # What saves its notes after a turn refuses a folder that is a link.
    auto_memory=AutoMemory(
        _notes_folder, _loads_notes, most_lines=200, loads_before_hooks=True, in_sandbox="apart"
    ),
    layout=Layout(
        settings=("settings.json", ".env", "extensions", "hooks", "installation_id"),
        logins=("oauth_creds.json", "mcp-oauth-tokens*.json"),
        transcripts=[_PROJECTS],
        project_settings=(".qwen/settings.json", ".qwen/.env", ".qwen/hooks"),
    ),
)
