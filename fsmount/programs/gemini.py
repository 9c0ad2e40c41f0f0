"""Gemini CLI. For a run, it takes our settings as an extension and a policy."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fsmount.programs import entries
from fsmount.programs.arguments import CommandLine
from fsmount.programs.auto_memory import AutoMemory, NotesFolder
from fsmount.programs.entries import AGENT, USER, Event, Facts, Record, Result, called, said, seconds, text_of
from fsmount.programs.hooks import Hooks
from fsmount.programs.layout import Layout, StateFile
from fsmount.programs.obstacles import Layers
from fsmount.programs.program import COMMANDS, SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.settings_files import Settings, TomlFormat, look_up, setting_in, settings_in
from fsmount.programs.transcripts import (
    CHUNK,
    LARGEST_RECORD,
    Place,
    Position,
    Search,
    Transcript,
    Transcripts,
    decoded,
    open_regular,
    replacing,
    start_of,
    whole_line,
)
from policy.units import KIB

_FOLDER = Place("GEMINI_CLI_HOME", "~", ".gemini")
_PROJECTS = _FOLDER._replace(below=".gemini/tmp")
_POLICY_FILE = f"policies/{SERVER}.toml"
_SANDBOX_OPTIONS = {"-s", "--sandbox"}
_OWN_AGENTS = ("generalist", "codebase_investigator")
_OUR_TEXT = "\n\n# Memory of mission "

_AFTER_SUMMARY = "Got it. Thanks for the additional context!"
# It puts these in the agent's mouth, so that the two sides take turns.
_FILLERS = (
    "[The previous response was interrupted before it completed.]",
    "Binary content received. Proceeding with analysis.",
    "[Continuing from previous AI thoughts...]",
)
_COPYING_SECONDS = 0.5
_NOT_TYPED = re.compile(r"System: |This is the Gemini CLI\. We are setting up")
_TAGS = "hook_context|session_context"
_STEERING = ("User steering update:", "User hints:")
_REFUSAL = re.compile(
    r"Plan rejected\.(?: User feedback:(.*)\nThe plan is stored at)?|\[Operation Cancelled\] Reason: User"
    r"|Tool execution (?:for .* )?denied",
    re.DOTALL,
)


def _settings(wiring: Wiring) -> SettingsFiles:
    yield (
        "settings.json",
        {"hooks": wiring.hooks, "mcpServers": {SERVER: wiring.mcp_server | {"trust": True}}},
    )
    yield _POLICY_FILE, _policy(wiring.folders)


def _entry(line: str, seconds: int) -> Settings:
    """Without a name, it shows the user the whole line with each notice."""
    return {"hooks": [{"name": SERVER, "type": "command", "command": line, "timeout": seconds * 1000}]}


def _with_errand(given: Mapping[str, Any], text: str) -> Settings:
    """It has no hook at a subagent's start, so the text joins the errand. Others' agents may be remote."""
    call = given.get("tool_input")
    if not (isinstance(call, dict) and call.get("agent_name") in _OWN_AGENTS and call.get("prompt")):
        return {}
    changed = call | {"prompt": f"{call['prompt']}\n\n{text}"}
    return {"hookSpecificOutput": {"hookEventName": "BeforeTool", "tool_input": changed}}


def _policy(paths: Sequence[str]) -> str:
    folders = (json.dumps(path, ensure_ascii=False)[1:-1] for path in paths)
    # These match the JSON of a call's arguments.
    in_slots = rf'\x00"file_path":"(?:{"|".join(map(re.escape, folders))})'
    # Below each rule of the user's, and not in plan mode, which changes nothing.
    allow = {"decision": "allow", "priority": 0, "modes": ["default", "autoEdit", "yolo"]}
    edits = {"toolName": ["write_file", "replace"], "modes": ["default"]}
    rules = [
        {**allow, "toolName": "*", "mcpName": SERVER},
        {**allow, "toolName": "run_shell_command", "commandPrefix": COMMANDS},
        {**allow, **edits, "argsPattern": f"{in_slots}/"},
        {**edits, "decision": "ask_user", "priority": 1, "argsPattern": in_slots + r"[^\x00]*/\.\./"},
    ]
    return TomlFormat().dump({"rule": rules})


def _obstacles(wiring: Wiring) -> Iterator[str]:
    system = os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or "/etc/gemini-cli/settings.json"
    defaults = (
        os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or f"{os.path.dirname(system)}/system-defaults.json"
    )
    files = [defaults, f"{_FOLDER.path()}/settings.json", os.path.abspath(".gemini/settings.json"), system]
    layers = Layers(files, [system])
    yield from layers.switch("hooksConfig.enabled", off=False)
    for file in dict.fromkeys(files):  # It joins these lists.
        if re.search(f"'{SERVER}'| hook gemini ", str(setting_in([file], "hooksConfig.disabled")[0])):
            remedy = layers.remedy(file, "Take it out.")
            yield f"`hooksConfig.disabled` in {file} names a hook of slotfs's. {remedy}"
    yield from layers.servers("mcp.allowed", allows=True)
    yield from layers.servers("mcp.excluded", allows=False)
    if setting_in([f"{_FOLDER.path()}/mcp-server-enablement.json"], f"{SERVER}.enabled")[0] is False:
        yield f"slotfs's MCP server is turned off. Run `gemini mcp enable {SERVER}`."


def _launch(handover: Handover, arguments: list[str]) -> list[str]:
    home, ours = _FOLDER.path(), handover.settings["settings.json"]
    manifest = {"name": SERVER, "version": "1.0.0", "mcpServers": ours["mcpServers"]}
    handover.write("gemini/gemini-extension.json", manifest)
    handover.write("gemini/hooks/hooks.json", {"hooks": ours["hooks"]})
    handover.write("gemini/GEMINI.md", handover.context)
    handover.link(f"{home}/{PROGRAM.link}", "gemini")

    theirs, project = settings_in(f"{home}/settings.json"), settings_in(".gemini/settings.json")
    policies = []
    if "policyPaths" in project and not os.path.samefile(".gemini", home):
        handover.notify("Gemini CLI will ask before it uses memory, since this project sets `policyPaths`.")
    else:
        # `--policy` takes the place of the user's own, so those are named again.
        usual = theirs.get("policyPaths") or [f"{home}/policies"]
        policies = [] if any(word.startswith("--policy") for word in arguments) else list(usual)
        policies.append(handover.write("policy.toml", handover.settings[_POLICY_FILE]))
    options = [f"--policy={path}" for path in policies]
    # It asks once whether to trust each of these, so they are few.
    folders = [handover.slots_folder] if handover.sandboxed else handover.slots.values()
    options += [f"--include-directories={folder}" for folder in folders]
    _fit_sandboxes(handover, [theirs, project], arguments)
    return [*options, *arguments]


def _fit_sandboxes(handover: Handover, settings: list[Settings], arguments: list[str]) -> None:
    if any(look_up(layer, "security.toolSandboxing") for layer in settings):
        handover.notify(
            "Gemini CLI's tool sandbox asks before its shell writes in a slot. Its other tools need not."
            if handover.can_nest()
            else "Gemini CLI's tool sandbox cannot nest here. Turn `security.toolSandboxing` off."
        )
    wants_container = (
        os.environ.get("GEMINI_SANDBOX", "").lower() not in ("", "0", "false")
        or _SANDBOX_OPTIONS & set(arguments)
        or any(look_up(layer, "tools.sandbox") for layer in settings)
    )
    if wants_container:
        handover.notify("Gemini CLI's own sandbox is off: its container cannot nest in a run.")
        arguments[:] = (word for word in arguments if word not in _SANDBOX_OPTIONS)
        handover.variables["GEMINI_SANDBOX"] = "false"


def _projects(search: Search) -> Iterator[tuple[str, str]]:
    """The folder in which it keeps each project's files, with the working folder of that project."""
    home, listed = search.place(_FOLDER), {}
    with (
        search.noting(file := f"{home}/projects.json"),
        contextlib.suppress(TypeError, LookupError, AttributeError),
    ):
        listed = {name: path for path, name in decoded(start_of(file))["projects"].items()}
    known = [*search.folders, *listed.values()]
    listed |= {hashlib.sha256(path.encode(errors="replace")).hexdigest(): path for path in known}
    with search.noting(top := search.place(_PROJECTS)):
        for name in os.listdir(top):
            yield (
                f"{top}/{name}",
                listed.get(name) or os.fsdecode(start_of(f"{top}/{name}/.project_root")).strip(),
            )


def _find_transcripts(search: Search) -> Iterator[Transcript]:
    for project, folder in _projects(search):
        if os.path.isdir(chats := f"{project}/chats"):
            for path, st in search.files(chats, int(search.with_subagents), r".*\.jsonl?"):
                kind = _OlderChat if path.endswith(".json") else _Chat
                yield kind(PROGRAM.name, path, st, folder=folder)


def _project_for(folder: str, search: Search) -> str:
    """Each side has its own name for a project. Gemini CLI finds a new one by its `.project_root`."""
    known = (
        path for path, its in _projects(search) if its == folder and os.path.exists(f"{path}/.project_root")
    )
    name = re.sub("[^a-z0-9]+", "-", os.path.basename(folder).lower()).strip("-") or "project"
    return next(
        known, f"{search.place(_PROJECTS)}/{name}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
    )


def _mark(project: str, folder: str) -> None:
    if not os.path.exists(marker := f"{project}/.project_root"):
        with replacing(marker) as file:
            file.write(os.fsencode(folder))


def _notes_folder(folder: str, search: Search, makes: bool) -> NotesFolder:
    """Each folder in which it is started has its own."""
    project = _project_for(folder, search)
    if makes:
        _mark(project, folder)
    return NotesFolder(f"{project}/memory", folder)


class _Chat(Transcript):
    def twin(self, folder: str, search: Search) -> str:
        return f"{_project_for(folder, search)}/chats/{os.path.basename(self.path)}"

    def copy_to(self, path: str, may_leave: Callable[[str], bool] | None) -> None:
        _mark(path.rpartition("/chats/")[0], self.folder)
        super().copy_to(path, may_leave)


class _OlderChat(_Chat):
    """A single JSON object."""

    def records(self, position: Position) -> Iterator[Any]:
        """Yields its header, then each message. A large one is split by indentation."""
        with open_regular(self.path) as file:
            if chat := decoded(file.read(min(os.fstat(file.fileno()).st_size, LARGEST_RECORD))):
                yield chat
                if isinstance(chat, dict) and isinstance(chat.get("messages"), list):
                    yield from chat["messages"]
                return
            file.seek(0)
            record = bytearray()
            while line := whole_line(file, file.readline(CHUNK)):
                record += line if len(record) <= LARGEST_RECORD else b""
                if line.startswith((b'  "messages": [', b"    }")):
                    yield decoded(
                        bytes(record).rstrip(b",\r\n") + (b"]}" if line.startswith(b'  "') else b"")
                    )
                    record.clear()
            if len(record) > KIB:
                yield None


def _read_record(record: Record, facts: Facts) -> Iterator[Event]:
    """A chat has a header, then messages. A message is written again whenever it changes."""
    kind = record.get("type")
    if kind in ("user", "gemini", "model"):
        yield from _message(record, facts)
    elif "sessionId" in record:
        facts.learn(id=record["sessionId"])
        facts.began = facts.began or seconds(record.get("startTime"))
        facts.is_aside = record.get("kind") == "subagent"
        facts.learn(title=record.get("summary"))
    elif "$set" in record:
        facts.title = str(record["$set"].get("summary") or facts.title)
    elif kind == "error" or (kind == "info" and record.get("content") == "Request cancelled."):
        why = text_of(record["content"]) if kind == "error" else "interrupted"
        if facts.is_understood and (kind == "info" or "API Error" in why):
            yield entries.cut_off(why, seconds(record.get("timestamp")), str(record.get("id")))
    elif "$patch" in record:
        facts.copies_until = 0
    elif not (kind in ("info", "warning") or "$rewindTo" in record):
        facts.has_unknown_records = True


def _message(record: Record, facts: Facts) -> Iterator[Event]:
    time = seconds(record.get("timestamp")) or facts.began
    text = text_of(record.get("displayContent") or record["content"])
    key = f"{time}{record.get('id')!a}"
    if time < facts.copies_until:
        return
    if record["type"] == "user":
        facts.last = ""
        yield from [entries.injected(text)] if (typed := _typed(record)) != text else ()
        yield said(USER, typed, time, key)
    elif text == _AFTER_SUMMARY:
        facts.copies_until = time + _COPYING_SECONDS
        yield entries.RETRACTION
    elif text in _FILLERS:
        yield entries.injected(text)
    else:
        yield from [entries.RETRACTION] if facts.last == key else ()
        facts.last = key if text and not record.get("toolCalls") else ""
        yield said(AGENT, text, time, key)
        for call in record.get("toolCalls") or ():
            arguments = call.get("args")
            if call["name"] == "invoke_agent" and isinstance(arguments, dict):  # See `_with_errand`.
                arguments = arguments | {"prompt": str(arguments.get("prompt")).partition(_OUR_TEXT)[0]}
            yield called(call["name"], arguments, time, f"{key}{call.get('id')}", call.get("id"))
            if call.get("status") in ("success", "error", "cancelled"):
                yield _result(call, seconds(call.get("timestamp")) or time)


def _typed(record: Record) -> str:
    shown = record.get("displayContent")
    text = entries.typed_in(entries.texts_of(shown or record["content"]), _TAGS)
    if text.startswith(_STEERING):
        return entries.inside("user_input", text)
    text = text.partition("--- Content from referenced files ---")[0].strip()
    # A command of the user's own stands for a prompt, which is in the content.
    is_builtin = re.fullmatch(r"/\w+", text) and text_of(record["content"]).startswith(text)
    return "" if is_builtin or _NOT_TYPED.match(text) else text


def _result(call: Record, time: float) -> Result:
    result, response = Result(str(call.get("id")), time), {}
    with contextlib.suppress(LookupError, TypeError):
        response = call["result"][0]["functionResponse"]["response"]
    text = str(response.get("error") or response.get("output") or "")
    text = entries.inside("untrusted_context", text) if text.startswith("<untrusted_context>") else text
    is_plan = call["name"] == "exit_plan_mode"
    found = _REFUSAL.match(text) if is_plan or call["status"] != "success" else None
    if found or call["status"] == "cancelled":
        return result.refused(found[1] if found else "")
    if call["status"] == "error" or (
        call["name"] == "run_shell_command" and re.search(r"^Exit Code: [1-9]", text[-200:], re.MULTILINE)
    ):
        return result.failed(text.removeprefix("Output: "))
    if call["name"] == "ask_user" and text.startswith("{"):
        return result._replace(answers={key: str(one) for key, one in json.loads(text)["answers"].items()})
    return result._replace(output="" if is_plan else text.partition("\nResult:\n")[2])


PROGRAM: AgentProgram = AgentProgram(
    name="gemini",
    title="Gemini CLI",
    package="@google/gemini-cli",
    folder=_FOLDER,
    hooks=Hooks(
        "settings.json",
        events={
            "start": "SessionStart",
            "prompt": "BeforeAgent",
            "turn": "AfterAgent",
            "end": "SessionEnd",
            "result": "AfterTool",
            "subagent": "BeforeTool",
        },
        matchers={
            "result": "^(read_file|write_file|replace|run_shell_command|invoke_agent)$",
            "subagent": "^invoke_agent$",
        },
        rewrites={"subagent": _with_errand},
        shares_context=True,
        misses_subagents=True,
        entry=_entry,
        # Headless, it joins start text to the first prompt, and then drops both at a resume.
        takes_text_at_start=False,
        compaction_mark=json.dumps(_AFTER_SUMMARY),
    ),
    transcripts=Transcripts(_find_transcripts, _read_record),
    command_line=CommandLine(
        piped=["-p", "Do as the text above says."],
        resuming=("-r", "--resume"),
        management=["mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma", "models"],
        switches=("-d", "--debug", "--skip-trust"),
    ),
    settings=_settings,
    launch=_launch,
    obstacles=_obstacles,
    auto_memory=AutoMemory(_notes_folder, loads_before_hooks=True, reserved=["skills"]),
    layout=Layout(
        settings=(
            "settings.json",
            ".env",
            "policies",
            "extensions",
            "hooks",
            "keybindings.json",
            "installation_id",
        ),
        logins=(
            "oauth_creds.json",
            "gemini-credentials.json",
            "mcp-oauth-tokens*.json",
            "google_accounts.json",
        ),
        state_files=[
            StateFile(_FOLDER._replace(below=f".gemini/{name}.json"))
            for name in ("trustedFolders", "trusted_hooks", "state")
        ],
        transcripts=[_PROJECTS],
        project_settings=(".gemini/settings.json", ".gemini/.env", ".gemini/hooks", ".gemini/policies"),
        borrowed_logins={r'GOOGLE_GENAI_USE_(VERTEXAI|GCA)="?[1t]|"vertex-ai"': ".config/gcloud"},
    ),
    link=f"extensions/{SERVER}",
)
