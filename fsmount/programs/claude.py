"""Claude Code. For a run, it takes our settings as options that name files."""

import contextlib
import json
import os
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from glob import glob
from pathlib import Path

from fsmount.host.worktrees import find_work_tree
from fsmount.programs import entries
from fsmount.programs.arguments import CommandLine, take_option
from fsmount.programs.auto_memory import AutoMemory, NotesFolder
from fsmount.programs.entries import AGENT, USER, Event, Facts, Record, Result, called, said, seconds, text_of
from fsmount.programs.hooks import Hooks
from fsmount.programs.layout import Layout, StateFile
from fsmount.programs.obstacles import Layers
from fsmount.programs.program import COMMANDS, SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.settings_files import Settings, extended, look_up, setting_in
from fsmount.programs.transcripts import Place, Search, Transcript, Transcripts, copy_file, copy_files, dashed
from policy.errors import UsageError
from policy.names import is_within

_FOLDER = Place("CLAUDE_CONFIG_DIR", "~/.claude")
_ACCOUNT = Place("CLAUDE_CONFIG_DIR", "~", ".claude.json")
_MANAGED = "/etc/claude-code"
_PROJECTS = _FOLDER._replace(below="projects")

_HOUSEKEEPING = re.compile(
    "system|summary|progress|mode|(file-history|last|api|atis|cost|agent|permission|tools)-.*"
)
_NOT_SPOKEN = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly")
_TAGS = (
    r"system-reminder|ide_(?:opened_file|selection|diagnostics)|local-command-\w+|bash-std(?:out|err)"
    r"|user-prompt-submit-hook|session-start-hook"
)
_NOTICE = re.compile(
    r"This session is being continued from a previous|Caveat: The messages below|Tool loaded\.\Z"
    r"|(?:Another Claude session sent a message.*\s+)?<(teammate-message|task-notification)[ >](?s:.*)</\1>"
)
_INTERRUPTION = re.compile(r"\[Request interrupted by user[^\]\n]*\]")
_COMMAND = re.compile(r"<(?:command-name|command-args|bash-input)>(.*?)(?:</(?:command|bash)-|\Z)", re.DOTALL)
_REFUSAL = re.compile(
    r"The user doesn't want to|The agent proposed a plan that was rejected|Permission (?:for|to) .*denied"
    r"|Claude requested permissions|\[Request interrupted by user"
)
_FEEDBACK = re.compile(
    r"(?:the user said|reason for the rejection):\s*(?!\s|The user wants to clarify)"
    r"(.*?)(?:\n\nNote: The user's next message.*)?\Z",
    re.DOTALL,
)
# What it says for the user when a plan is approved, and carried out in a new conversation.
_PLAN_HANDOVER = "Implement the following plan:\n\n"
_AFTER_PLAN = re.compile(
    r"\n(?:If you need specific details from before exiting plan|User feedback on this plan:)"
)


def _settings(wiring: Wiring) -> SettingsFiles:
    files = (f"{tool}(/{folder}/**)" for folder in wiring.folders for tool in ("Read", "Edit"))
    allowed = [f"mcp__{SERVER}", *(f"Bash({command} *)" for command in COMMANDS), *files]
    yield "settings.json", {"hooks": wiring.hooks, "permissions": {"allow": allowed}}
    yield _ACCOUNT.path(), {"mcpServers": {SERVER: wiring.mcp_server}}


def _launch(handover: Handover, arguments: list[str]) -> list[str]:
    given = _given_settings(take_option(arguments, "--settings"))
    settings = extended(given, handover.settings["settings.json"])
    # Not each slot: its sandbox makes a `.claude` in these, which a memory does not allow.
    settings["permissions"].setdefault("additionalDirectories", []).append(handover.slots_folder)
    sandbox = settings.setdefault("sandbox", {})
    if handover.sandboxed:
        sandbox["enableWeakerNestedSandbox"] = True  # It cannot mount a /proc of its own in ours.
    else:
        sandbox.setdefault("filesystem", {}).setdefault("allowWrite", []).extend(handover.writable)
    if _chosen("sandbox.enabled", given, os.getcwd(), os.environ) and not handover.can_nest():
        sandbox["enabled"] = False
        handover.notify("Claude Code's own sandbox is off: it cannot nest here. slotfs's is on.")
    if handover.own_notes:
        settings["autoMemoryDirectory"] = handover.own_notes

    prompt = [handover.context, take_option(arguments, "--append-system-prompt")]
    if file := take_option(arguments, "--append-system-prompt-file"):
        prompt.append(Path(file).read_text("utf-8-sig", "replace"))
    # With `=`, because some of these would take the user's prompt for one more value.
    server = ["--mcp-config=" + handover.write("mcp.json", handover.settings[_ACCOUNT.path()])]
    if _servers_are_managed():
        server = []  # It would refuse to start.
    return [
        "--append-system-prompt-file=" + handover.write("context.md", "\n".join(filter(None, prompt))),
        *server,
        "--settings=" + handover.write("settings.json", settings),
        *arguments,
    ]


def _obstacles(wiring: Wiring) -> Iterator[str]:
    managed = _managed_files()
    files = [*_settings_files(os.getcwd(), os.environ), *managed]
    yield from Layers(files, managed).switch("disableAllHooks", off=True)
    if not any(" hook claude " in str(setting_in([one], "hooks")[0]) for one in managed):
        yield from Layers(managed, managed).switch("allowManagedHooksOnly", off=True)
    ask = "Its shell has slotfs's commands. For the tools, ask your administrator."
    if _servers_are_managed() and not setting_in([f"{_MANAGED}/managed-mcp.json"], f"mcpServers.{SERVER}")[0]:
        yield f"{_MANAGED}/managed-mcp.json allows no other MCP server. {ask}"
    command = [wiring.mcp_server["command"], *wiring.mcp_server["args"]]
    for key, is_allowed in (("allowedMcpServers", True), ("deniedMcpServers", False)):
        lists = {one: listed for one in files if isinstance(listed := setting_in([one], key)[0], list)}
        entries = [entry for listed in lists.values() for entry in listed]
        if (
            lists
            and ({"serverName": SERVER} in entries or {"serverCommand": command} in entries) != is_allowed
        ):
            yield f"`{key}` in {', '.join(lists)} rules slotfs's MCP server out. {ask}"


def _managed_files() -> list[str]:
    """Weakest first. The last is its copy of an organisation's."""
    parts = sorted(glob(f"{_MANAGED}/managed-settings.d/*.json"))
    return [f"{_MANAGED}/managed-settings.json", *parts, f"{_FOLDER.path()}/remote-settings.json"]


def _servers_are_managed() -> bool:
    return os.path.exists(f"{_MANAGED}/managed-mcp.json")


def _given_settings(value: str | None) -> Settings:
    """Claude Code takes only one `--settings`, so the user's go into ours."""
    if value is None:
        return {}
    with contextlib.suppress(ValueError):
        settings = json.loads(value if value.lstrip().startswith("{") else Path(value).read_bytes())
        if isinstance(settings, dict) and all(
            isinstance(settings.get(key, {}), dict) for key in ("sandbox", "permissions", "hooks")
        ):
            return settings
    raise UsageError(f"--settings {value[:60]} is not a JSON object of settings. Mend it.")


def _settings_files(folder: str, environment: Mapping[str, str]) -> list[str]:
    """Weakest first."""
    tree = find_work_tree(folder)
    project = [
        f"{top}/.claude/settings{kind}.json"
        for top in (tree and tree.top, folder)
        if top
        for kind in ("", ".local")
    ]
    return [f"{_FOLDER.path(environment)}/settings.json", *project]


def _chosen(name: str, given: Settings, folder: str, environment: Mapping[str, str]) -> object:
    """By the user: with `--settings`, or else in a file."""
    value = look_up(given, name)
    return setting_in(_settings_files(folder, environment), name)[0] if value is None else value


def _setting(name: str, folder: str, environment: Mapping[str, str], arguments: Sequence[str]) -> object:
    option, given = take_option(list(arguments), "--settings"), {}
    with contextlib.suppress(OSError, UsageError):
        given = _given_settings(option if not option or "{" in option else os.path.join(folder, option))
    managed, _ = setting_in(_managed_files(), name)
    return _chosen(name, given, folder, environment) if managed is None else managed


def _keeps_notes(folder: str, environment: Mapping[str, str], arguments: Sequence[str]) -> bool:
    return not (
        _setting("autoMemoryEnabled", folder, environment, arguments) is False
        or environment.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "").lower() in ("1", "true", "yes", "on")
        or {"--bare", "--safe-mode"} & set(arguments)
    )


def _keeps_notes_elsewhere(folder: str, environment: Mapping[str, str], arguments: Sequence[str]) -> bool:
    return bool(_setting("autoMemoryDirectory", folder, environment, arguments))


def _notes_folder(folder: str, search: Search, makes: bool) -> NotesFolder:
    """A repository has one, for all its subfolders and work trees."""
    top = tree.main_top if (tree := find_work_tree(folder)) else folder
    return NotesFolder(f"{search.place(_PROJECTS)}/{_project_name(top)}/memory", top)


def _project_name(folder: str) -> str:
    """It counts in UTF-16, and ends a long name with the path's hash as Java makes it, in base 36."""
    units = memoryview(folder.encode("utf-16", "replace")[2:]).cast("H")
    name = dashed(folder)
    number, digits = reduce(lambda value, unit: (value * 31 + unit) % 2**32, units, 0), ""
    number = min(number, 2**32 - number)
    while number:
        number, digit = divmod(number, 36)
        digits = (string.digits + string.ascii_lowercase)[digit] + digits
    return name if len(name) <= 200 else f"{name[:200]}-{digits}"


def _own_part(account: Settings, folder: str) -> Settings:
    """It has prompts and MCP servers for each project. Of the folders above this one, only trust counts."""
    projects, tree = account.get("projects"), find_work_tree(folder)
    tops = {folder, *((tree.top, tree.main_top) if tree else ())}
    own = {
        path: entry
        if path in (*tops, os.getcwd())
        else {"hasTrustDialogAccepted": entry.get("hasTrustDialogAccepted")}
        for path, entry in (projects.items() if isinstance(projects, dict) else ())
        if isinstance(entry, dict) and (path in tops or is_within(os.getcwd(), path))
    }
    return {key: value for key, value in account.items() if key != "githubRepoPaths"} | {"projects": own}


class _Conversation(Transcript):
    def twin(self, folder: str, search: Search) -> str:
        """Claude Code lists a conversation by where it lies, so that has to agree with its folder."""
        project, name = self.path.split("/")[-2:]
        is_its_own = project[:200] == _project_name(folder)[:200]
        return f"{search.place(_PROJECTS)}/{project}/{name}" if is_its_own else ""

    def copy_to(self, path: str, may_leave: Callable[[str], bool] | None) -> None:
        for name in ("subagents", "tool-results"):
            source, target = (f"{file.removesuffix('.jsonl')}/{name}" for file in (self.path, path))
            copy_files(source, target, 1, ".*")
        copy_file(self.path, path)


def _find_transcripts(search: Search) -> Iterator[Transcript]:
    # Its larger tool results have files of their own.
    depth, pattern = (5, r".*\.(jsonl|txt)") if search.with_subagents else (1, r"(?!agent-).*\.jsonl")
    for path, st in search.files(search.place(_PROJECTS), depth, pattern):
        # An older fork's records keep their first conversation's id.
        yield _Conversation(
            PROGRAM.name, path, st, conversation=os.path.basename(path).removesuffix(".jsonl")
        )


def _read_record(record: Record, facts: Facts) -> Iterator[Event]:
    """A fork copies records with their `uuid`s."""
    kind, time = record["type"], seconds(record.get("timestamp"))
    facts.began = facts.began or time
    if kind == "queue-operation":
        yield from _queue_operation(record, facts, time)
    elif kind in ("user", "assistant", "attachment"):
        message = record["attachment" if kind == "attachment" else "message"]
        if kind == "attachment" and message["type"] != "queued_command":
            return
        if not facts.folder:
            facts.learn(folder=record.get("cwd"), branch=record.get("gitBranch"))
            facts.learn(version=record.get("version"))
        if not record.get("isSidechain"):
            key = str(record.get("uuid") or record.get("timestamp"))
            yield from (_of_agent if kind == "assistant" else _of_user)(record, message, facts, time, key)
    elif kind == "custom-title":
        facts.title, facts.is_named_by_user = record["customTitle"].strip(), True
    elif kind == "ai-title":
        facts.title = facts.title if facts.is_named_by_user else record["aiTitle"].strip()
    else:
        facts.has_unknown_records |= not _HOUSEKEEPING.fullmatch(kind)


def _queue_operation(record: Record, facts: Facts, time: float) -> Iterator[Event]:
    """A prompt that is dequeued gets a record of its own. One that is removed has joined the running turn."""
    operation, text, queue = record["operation"], text_of(record.get("content")), list(facts.queue)
    if operation == "enqueue":
        queue.append(text or entries.WORDLESS)
    elif operation == "popAll":  # Taken back, to be edited.
        queue.clear()
    elif queue:
        oldest = queue.pop(queue.index(text) if text in queue else 0)
        text = text or oldest
        facts.needs_rereading |= operation == "remove" and not text
    facts.queue = tuple(queue[-50:])
    if operation == "remove" and not text.startswith("/"):
        yield from _meanwhile(text, facts, time)


def _meanwhile(content: object, facts: Facts, time: float) -> Iterator[Event]:
    """It may be in the queue's records, in an attachment or in both, so its key is that of its turn."""
    for entry in _prompt(content, facts, time, f"{facts.last}meanwhile"):
        facts.chain += entries.digest(entry.text) if entry.speaker == USER else ""
        yield entry


def _of_agent(record: Record, message: Record, facts: Facts, time: float, key: str) -> Iterator[Event]:
    content = message["content"]
    if record.get("isApiErrorMessage"):
        yield entries.cut_off(text_of(content), time, key)
    elif message.get("model") != "<synthetic>" and not any(map(record.get, _NOT_SPOKEN)):
        yield said(USER, facts.command, time, facts.last)
        facts.command = facts.chain = ""
        yield said(AGENT, text_of(content), time, key)
        for block in content if isinstance(content, list) else ():
            if block["type"] in ("tool_use", "server_tool_use"):
                call_id = block.get("id") if block["type"] == "tool_use" else None
                yield called(block["name"], block.get("input"), time, f"{key}{block.get('id')}", call_id)


def _of_user(record: Record, message: Record, facts: Facts, time: float, key: str) -> Iterator[Event]:
    content = message["prompt" if record["type"] == "attachment" else "content"]
    origin = record.get("origin") or message.get("origin")
    results = (
        [block for block in content if block["type"] == "tool_result"] if isinstance(content, list) else []
    )
    if results or "toolUseResult" in record:
        words = _typed(content)
        for block in results:
            yield _result(record, block, time, words if block is results[-1] else "")
    elif (
        any(one.get(flag) for flag in _NOT_SPOKEN for one in (record, message))
        or message.get("commandMode", "prompt") != "prompt"
        or (isinstance(origin, dict) and origin.get("kind") != "human")
    ):
        yield from _notice(text_of(content), time)
    elif record["type"] == "attachment":
        yield from _meanwhile(content, facts, time)
    else:
        facts.last = entries.digest(key)
        for entry in _prompt(content, facts, time, key):
            if not facts.chain or entries.digest(entry.text) not in facts.chain:  # Or the queue had it.
                yield entry


def _notice(text: str, time: float) -> Iterator[entries.Utterance]:
    yield entries.injected(text)
    if "<task-notification>" in text:  # Of a subagent that worked in the background.
        key = entries.inside("task-id", text) or str(time)
        yield said(AGENT, entries.inside("result", text), time, key, entries.SUBAGENT)


def _prompt(content: object, facts: Facts, time: float, key: str) -> Iterator[entries.Utterance]:
    recorded, text, facts.command = text_of(content), _typed(content), ""
    if _INTERRUPTION.match(recorded):
        yield entries.cut_off("interrupted", time, key)
    if text.startswith(("<command-", "<bash-input>")) and (found := _COMMAND.findall(text)):
        words = ["!"] * text.startswith("<bash") + [word.strip() for word in found if word.strip()]
        # A bare name may be one of its own commands. A skill has its message first, or gets an answer.
        if len(words) == 1 and not text.startswith("<command-message>"):
            facts.command = words.pop().split()[0][:200]
        text = " ".join(words)
    elif text.startswith(f"{_PLAN_HANDOVER}#"):
        plan, reply = _AFTER_PLAN.split(text)[0], text.partition("\nUser feedback on this plan:")[2].strip()
        yield entries.injected(recorded)
        yield said(AGENT, plan.removeprefix(_PLAN_HANDOVER), time, key, entries.PLAN)
        yield entries.Utterance(USER, reply or entries.WORDLESS, time, key, kind=entries.APPROVAL)
        return
    if text != recorded:
        yield from _notice(recorded, time) if not text else [entries.injected(recorded)]
    yield said(USER, text, time, key)


def _typed(content: object) -> str:
    parts = (entries.typed_in([part], _TAGS).strip() for part in entries.texts_of(content))
    parts = (part[found.end() :].strip() if (found := _INTERRUPTION.match(part)) else part for part in parts)
    return "\n\n".join(part for part in parts if part and not _NOTICE.match(part))


def _result(record: Record, block: Record, time: float, words: str) -> Result:
    """`words` stand beside it."""
    result, details = Result(str(block.get("tool_use_id")), time, words=words), record.get("toolUseResult")
    text = text_of(block.get("content"))
    if block.get("is_error"):
        if not (record.get("toolDenialKind") or _REFUSAL.match(text)):
            return result.failed(entries.inside("tool_use_error", text) or text)
        found = _REFUSAL.match(text) and _FEEDBACK.search(entries.typed_in([text], _TAGS))
        return result.refused(found[1] if found else words)
    details = details if isinstance(details, dict) else {}
    if isinstance(answers := details.get("answers"), dict):
        notes = {question: one.get("notes") for question, one in (details.get("annotations") or {}).items()}
        given = {one: text_of([text_of(answers.get(one)), notes.get(one) or ""]) for one in answers | notes}
        return result._replace(answers=given, words=words or text_of(details.get("response")))
    if text.startswith("User has answered your questions:"):
        return result._replace(answers=dict(re.findall(r'"([^"]{1,2000})"="(.*?)"(?=, "|\.|$)', text)))
    if isinstance(details.get("plan"), str):
        return result._replace(output=details["plan"])
    is_report = details.get("status") == "completed" or "totalToolUseCount" in details
    return result._replace(output=text_of(details.get("content")) or text) if is_report else result


PROGRAM: AgentProgram = AgentProgram(
    name="claude",
    title="Claude Code",
    package="@anthropic-ai/claude-code",
    folder=_FOLDER,
    hooks=Hooks(
        "settings.json",
        matchers={"result": "Read|Edit|MultiEdit|Write|NotebookEdit|Bash", "failure": "Bash"},
        budget=10_000,
        keeps_first_context=True,
        variables=["CLAUDE_CODE_SESSION_ID"],
    ),
    transcripts=Transcripts(_find_transcripts, _read_record),
    command_line=CommandLine(piped=["-p"], resuming=("-r", "--resume", "-c", "--continue", "--from-pr")),
    settings=_settings,
    launch=_launch,
    obstacles=_obstacles,
    # It sends `team` to the user's organisation.
    auto_memory=AutoMemory(
        _notes_folder,
        _keeps_notes,
        _keeps_notes_elsewhere,
        most_lines=200,
        in_sandbox="moved",
        reserved=["team"],
    ),
    layout=Layout(
        settings=(
            *("settings*.json", "keybindings.json", "hooks", "rules", "output-styles", "plugins", "themes"),
            *("workflows", "scripts", "bin", "local", "*.sh", "*.py", "*.js"),
        ),
        logins=[".credentials.json"],
        state_files=[StateFile(_ACCOUNT, _own_part)],
        transcripts=[_PROJECTS],
        project_settings=(
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".claude/hooks",
            ".mcp.json",
        ),
        borrowed_logins={
            r'CLAUDE_CODE_USE_BEDROCK[=": ]+[1t]': ".aws",
            r'CLAUDE_CODE_USE_VERTEX[=": ]+[1t]': ".config/gcloud",
            r'CLAUDE_CODE_USE_FOUNDRY[=": ]+[1t]': ".azure",
        },
    ),
)
