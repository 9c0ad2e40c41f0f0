"""Claude Code. For a run, it takes our settings as options that name files."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fsmount.host.worktrees import find_work_tree
from fsmount.programs.arguments import CommandLine, take_option
from fsmount.programs.entries import AGENT, USER, Facts, Record, Utterance, called, said, seconds, text_of
from fsmount.programs.hooks import Hooks
from fsmount.programs.layout import Layout, StateFile
from fsmount.programs.program import COMMANDS, SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.settings_files import UNREADABLE, Settings, extended
from fsmount.programs.transcripts import Place, Search, Transcript, Transcripts, copy_file, copy_files
from policy.errors import UsageError
from policy.names import MISSION_SLOT, is_within

_FOLDER = Place("CLAUDE_CONFIG_DIR", "~/.claude")
_ACCOUNT = Place("CLAUDE_CONFIG_DIR", "~", ".claude.json")
_PROJECTS = _FOLDER._replace(below="projects")

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle"}
_HOUSEKEEPING = re.compile(
    "system|summary|progress|mode|(file-history|queue|last|custom|ai|api|atis|cost|agent|permission|tools)-.*"
)
_NOT_SPOKEN = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage", "isVisibleInTranscriptOnly")
_NOTICES = (
    "[Request interrupted by user",
    "This session is being continued from a previous",
    "Caveat: The messages below",
)
_COMMAND = re.compile(r"<(?:command-name|command-args|bash-input)>(.*?)(?:</(?:command|bash)-|\Z)", re.DOTALL)


def _settings(wiring: Wiring) -> SettingsFiles:
    files = (f"{tool}(/{folder}/**)" for folder in wiring.folders for tool in ("Read", "Edit"))
    allowed = [f"mcp__{SERVER}", *(f"Bash({command} *)" for command in COMMANDS), *files]
    yield "settings.json", {"hooks": wiring.hooks, "permissions": {"allow": allowed}}
    yield _ACCOUNT.path(), {"mcpServers": {SERVER: wiring.mcp_server}}


def _launch(handover: Handover, arguments: list[str]) -> list[str]:
    given = _given_settings(take_option(arguments, "--settings"))
    theirs = [*_saved_settings(), given]
    settings = extended(given, handover.settings["settings.json"])
    # Not each slot: its sandbox makes a `.claude` in these, which a memory does not allow.
    settings["permissions"].setdefault("additionalDirectories", []).append(handover.slots_folder)
    sandbox = settings.setdefault("sandbox", {})
    if handover.sandboxed:
        sandbox["enableWeakerNestedSandbox"] = True  # It cannot mount a /proc of its own in ours.
    else:
        sandbox.setdefault("filesystem", {}).setdefault("allowWrite", []).extend(handover.writable)
    if _last([layer.get("sandbox", {}) for layer in theirs], "enabled") and not handover.can_nest():
        sandbox["enabled"] = False
        handover.notify("Claude Code's own sandbox is off: it cannot nest here. slotfs's is on.")
    omitted = []
    if MISSION_SLOT in handover.slots:
        settings["autoMemoryDirectory"] = handover.slots[MISSION_SLOT]
        omitted = [f"{MISSION_SLOT}/MEMORY.md"] if _loads_its_memory(theirs, arguments) else []

    prompt = [handover.context(omitted), take_option(arguments, "--append-system-prompt")]
    if file := take_option(arguments, "--append-system-prompt-file"):
        prompt.append(Path(file).read_text("utf-8-sig", "replace"))
    # With `=`, because some of these would take the user's prompt for one more value.
    return [
        "--append-system-prompt-file=" + handover.write("context.md", "\n".join(filter(None, prompt))),
        "--mcp-config=" + handover.write("mcp.json", handover.settings[_ACCOUNT.path()]),
        "--settings=" + handover.write("settings.json", settings),
        *arguments,
    ]


def _given_settings(value: str | None) -> Settings:
    """Claude Code takes only one `--settings`, so the user's go into ours."""
    if value is None:
        return {}
    with contextlib.suppress(ValueError):
        return _parsed(value if value.lstrip().startswith("{") else Path(value).read_bytes())
    raise UsageError(f"--settings {value[:60]} is not a JSON object of settings. Mend it.")


def _saved_settings() -> list[Settings]:
    """Weakest first. Those that cannot be read are Claude Code's to complain of."""
    tree = find_work_tree(os.getcwd())
    project = [
        f"{top}/.claude/settings{kind}.json"
        for top in (tree and tree.top, ".")
        if top
        for kind in ("", ".local")
    ]
    found = []
    for file in (f"{_FOLDER.path()}/settings.json", *project):
        with contextlib.suppress(*UNREADABLE, ValueError):
            found += [_parsed(Path(file).read_bytes())] if os.path.isfile(file) else []
    return found


def _parsed(text: str | bytes) -> Settings:
    settings = json.loads(text)
    if not isinstance(settings, dict) or not all(
        isinstance(settings.get(key, {}), dict) for key in ("sandbox", "permissions", "hooks")
    ):
        raise ValueError("not settings")
    return settings


def _last(layers: list[Settings], key: str) -> object:
    return next((layer[key] for layer in reversed(layers) if key in layer), None)


def _loads_its_memory(settings: list[Settings], arguments: list[str]) -> bool:
    """If so, it puts MEMORY.md into the prompt itself."""
    return not (
        _last(settings, "autoMemoryEnabled") is False
        or os.environ.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "").lower() in ("1", "true", "yes", "on")
        or {"--bare", "--safe-mode"} & set(arguments)
    )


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
    def copy_to(self, path: str, may_leave: Callable[[str], bool] | None) -> None:
        for name in ("subagents", "tool-results"):
            source, target = (f"{file.removesuffix('.jsonl')}/{name}" for file in (self.path, path))
            copy_files(source, target, 1, ".*")
        copy_file(self.path, path)


def _twin(transcript: Transcript, folder: str, search: Search) -> str:
    """Claude Code lists a conversation by where it lies, so that has to agree with its folder."""
    project, name = transcript.path.split("/")[-2:]
    # It counts in UTF-16, and adds a hash of its own to a long name.
    expected = re.sub("[^a-zA-Z0-9]", "-", re.sub("[\U00010000-\U0010ffff]", "--", folder))
    return f"{search.place(_PROJECTS)}/{project}/{name}" if project[:200] == expected[:200] else ""


def _find_transcripts(search: Search) -> Iterator[Transcript]:
    # Its larger tool results have files of their own.
    depth, pattern = (5, r".*\.(jsonl|txt)") if search.with_subagents else (1, r"(?!agent-).*\.jsonl")
    for path, st in search.files(search.place(_PROJECTS), depth, pattern):
        # An older fork's records keep their first conversation's id.
        yield _Conversation(
            PROGRAM.name, path, st, conversation=os.path.basename(path).removesuffix(".jsonl")
        )


def _read_record(record: Record, facts: Facts) -> Iterator[Utterance]:
    """A fork copies records with their `uuid`s."""
    kind = record["type"]
    facts.began = facts.began or seconds(record.get("timestamp"))
    if kind == "attachment":
        message = record["attachment"]
        if message["type"] != "queued_command" or message.get("commandMode", "prompt") != "prompt":
            return
        content = message["prompt"]  # Typed while the agent was at work.
    elif kind in ("user", "assistant"):
        message = record["message"]
        content = message["content"]
    else:
        if kind in _TITLES:
            facts.title = record[_TITLES[kind]].strip()
        facts.has_unknown_records |= not _HOUSEKEEPING.fullmatch(kind)
        return
    if not facts.folder:
        facts.learn(folder=record.get("cwd"), branch=record.get("gitBranch"), version=record.get("version"))
    origin = record.get("origin") or message.get("origin")
    if any(map(record.get, _NOT_SPOKEN)) or (isinstance(origin, dict) and origin.get("kind") != "human"):
        return
    time, key = seconds(record.get("timestamp")), str(record.get("uuid") or record.get("timestamp"))
    if kind == "assistant" and message.get("model") != "<synthetic>":
        yield said(AGENT, text_of(content), time, key)
        for block in content if isinstance(content, list) else ():
            if block["type"] in ("tool_use", "server_tool_use"):
                yield called(block["name"], block.get("input"), time, f"{key}{block.get('id')}")
    elif kind != "assistant" and "toolUseResult" not in record and (text := _typed(text_of(content))):
        yield said(USER, text, time, key)


def _typed(text: str) -> str:
    """A slash command counts only with arguments, which are the user's words."""
    if text.startswith(("<command-", "<bash-input>")):
        words = [word.strip() for word in _COMMAND.findall(text) if word.strip()]
        words = ["!", *words] if text.startswith("<bash") else words
        return " ".join(words) if len(words) > 1 else ""
    return "" if text.startswith(_NOTICES) else text


PROGRAM: AgentProgram = AgentProgram(
    name="claude",
    title="Claude Code",
    package="@anthropic-ai/claude-code",
    folder=_FOLDER,
    hooks=Hooks(
        "settings.json",
        budget=10_000,
        keeps_first_context=True,
        variables=["CLAUDE_CODE_SESSION_ID"],
        off_switch="disableAllHooks",
    ),
    transcripts=Transcripts(_find_transcripts, _read_record, twin=_twin),
    command_line=CommandLine(
        piped=["-p"], resuming=("-r", "--resume", "-c", "--continue", "--from-pr"), headless=("-p", "--print")
    ),
    settings=_settings,
    launch=_launch,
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
