"""Codex. For a run, it takes our settings as a profile: a layer on top of the user's config."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import IO, Any

from fsmount.host.worktrees import ancestors, find_work_tree
from fsmount.programs import entries
from fsmount.programs.arguments import CommandLine, take_option, take_values
from fsmount.programs.entries import AGENT, USER, Event, Facts, Record, Result, called, said, seconds, text_of
from fsmount.programs.hooks import USUAL_EVENTS, Hooks, Moment
from fsmount.programs.layout import Layout
from fsmount.programs.obstacles import Layers
from fsmount.programs.program import OWN_NAMES, SERVER, AgentProgram, Handover, SettingsFiles, Wiring
from fsmount.programs.settings_files import (
    Settings,
    TomlFormat,
    extended,
    hooks_in,
    look_up,
    merged,
    nested,
    setting_in,
)
from fsmount.programs.transcripts import (
    FOREIGN,
    Place,
    Position,
    Search,
    Transcript,
    Transcripts,
    copy_file,
    decoded,
    replacing,
    start_of,
)
from policy.errors import UsageError
from policy.names import SLOT_COMMANDS, is_within
from policy.text import decode
from policy.units import MIB

_FOLDER = Place("CODEX_HOME", "~/.codex")
_ROLLOUTS = [_FOLDER._replace(below=name) for name in ("sessions", "archived_sessions")]
_MANAGED = "/etc/codex"
_OURS, _PROFILE = "slotfs", "slotfs-run"
_REPLACED = "slotfs_replaced"
_NO_SANDBOX = "danger-full-access"
_MODE_KEYS = ("sandbox_mode", "default_permissions")
# We set these too. Given with `-c`, they would replace ours.
_SHARED_KEYS = (*_MODE_KEYS, "sandbox_workspace_write", "developer_instructions")
_MANAGEMENT = (
    *("login", "logout", "mcp", "plugin", "features", "update", "doctor", "completion", "help", "sandbox"),
    *("app-server", "exec-server", "remote-control", "cloud", "apply", "execpolicy", "migrate-rollouts"),
    *("migrate-nfs-db", "debug models", "debug app-server", "debug help"),
)

_EVENTS: dict[Moment, str] = {**USUAL_EVENTS, "tool": "PreToolUse"}
del _EVENTS["failure"]

_FOLDER_KEYS = ("payload.cwd", "payload.thread_settings.cwd")
_HOUSEKEEPING = re.compile(r"turn_context|world_state|token_\w+|reasoning|state|inter_agent_\w+")
_TAGS = (
    r"\w+_(?:context|instructions)|recommended_plugins|subagent_notification|hook_prompt|turn_aborted"
    r"|user_shell_command|user_action|skill|in-app-browser-context"
)
_NOT_TYPED = re.compile(
    r"# AGENTS\.md instructions|Another language model started to|(?:<image[^>]*>|</image>)\s*\Z"
    r"|Warning: (?:apply_patch was requested|The maximum number of unified exec)"
)
_APPROVALS = ("Implement the plan.", "PLEASE IMPLEMENT THIS PLAN:")
# What it says for the user when a plan is approved for a new conversation. It names that one alike.
_PLAN_LEAD = "Read the approved plan at /"
_PLAN_HANDOVER = re.compile(rf"{_PLAN_LEAD}.*(/attachments/[\w-]+/approved-plan\.md) and implement it\.")
_REFUSAL = re.compile(r"(?:[^\n]{0,400}(?:rejected by user|Rejected\()|user (?:rejected|cancelled) MCP)")
_FAILURE = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n)*(?:(?:Process exited with code|Exit code:) -?[1-9]|aborted by user)"
    r"|unsupported call|failed to parse|execution error"
    r"|(?:Script|exec_command|apply_patch verification) failed"
)
_EDITOR_CONTEXT = re.compile(
    r"\A# (?:Context from my IDE|Files mentioned).*?## My request[^\n]{0,40}\n", re.DOTALL
)


def _settings(wiring: Wiring) -> SettingsFiles:
    yield "hooks.json", {"hooks": wiring.hooks}
    file = f"{os.path.realpath(_FOLDER.path())}/hooks.json"
    approvals = _approvals(wiring, file, wiring.planned("hooks.json"))
    server = wiring.mcp_server | {"default_tools_approval_mode": "approve"}
    yield "config.toml", approvals | {"mcp_servers": {SERVER: server}}
    # These run outside its sandbox, which cannot be given the tree: it makes a `.git` in a writable folder.
    pattern = json.dumps([OWN_NAMES, SLOT_COMMANDS], ensure_ascii=False)
    rule = f'prefix_rule(pattern={pattern}, decision="allow")\n'
    yield f"rules/{_OURS}.rules", rule


def _approvals(wiring: Wiring, file: str, settings: Settings) -> Settings:
    """The settings by which Codex knows our hooks in `file` as approved. It would skip them otherwise.

    `settings` are all that the file has.
    """
    state = {}
    for event, (ours,) in wiring.hooks.items():
        name = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
        for at, inner, group, hook in hooks_in(look_up(settings, f"hooks.{event}")):
            # The user may have moved ours, or given it another time-out.
            if hook == ours["hooks"][0] | {"timeout": hook.get("timeout")}:
                identity = group | {"event_name": name, "hooks": [{"async": False} | hook]}
                text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
                digest = hashlib.sha256(os.fsencode(text)).hexdigest()
                state[f"{file}:{name}:{at}:{inner}"] = {"trusted_hash": f"sha256:{digest}"}
    return {"hooks": {"state": state}}


def _project_configs() -> list[str]:
    """Of this folder and those above it in its work tree, weakest first."""
    top = tree.top if (tree := find_work_tree(os.getcwd())) else os.getcwd()
    files = [f"{folder}/.codex/config.toml" for folder in ancestors(os.getcwd()) if is_within(folder, top)]
    return list(filter(os.path.isfile, reversed(files)))


def _obstacles(wiring: Wiring) -> Iterator[str]:
    system, *managed = (f"{_MANAGED}/{name}.toml" for name in ("config", "managed_config", "requirements"))
    layers = Layers([system, f"{_FOLDER.path()}/config.toml", *_project_configs(), *managed], managed)
    has_newer_name = setting_in(layers.files, "features.hooks")[0] is not None
    yield from layers.switch("features.hooks" if has_newer_name else "features.codex_hooks", off=False)
    yield from Layers(managed[1:], managed).switch("allow_managed_hooks_only", off=True)


def _launch(handover: Handover, arguments: list[str]) -> list[str]:
    home = _FOLDER.path()
    saved, link = f"{home}/{_OURS}.config.toml", f"{home}/{PROGRAM.link}"
    base = _read_config(f"{home}/config.toml") if os.path.exists(f"{home}/config.toml") else {}
    # Codex takes only one profile, so the user's goes into ours.
    named = take_option(arguments, "--profile", "-p")
    profile = standing_choices(saved, base)
    if handover.sandboxed:  # A run can write the profile, so its choices must not hold outside.
        saved = f"{handover.home}/{_OURS}.config.toml"
        profile = merged(profile, standing_choices(saved, base))
    profile = merged(profile, _read_config(f"{home}/{named}.config.toml") if named else {})
    overrides, options = _take_overrides(arguments)
    layers = [base, dict(profile), overrides]
    theirs = reduce(merged, layers).get("developer_instructions")
    profile["developer_instructions"] = "\n".join(map(str, filter(None, [theirs, handover.context])))
    profile = extended(profile, handover.settings["hooks.json"])
    profile = extended(profile, handover.settings["config.toml"])
    profile = extended(profile, _approvals(handover.wiring, link, profile))
    profile["mcp_servers"][SERVER]["required"] = True
    # A shared background server would work outside this run.
    profile.setdefault("features", {})["daemon_auto_start"] = False
    options += _open_slots(handover, layers, profile, arguments)
    written = handover.write("codex.toml", TomlFormat().dump(profile))
    handover.link(link, "codex.toml")
    handover.afterwards.callback(keep_choices, profile, written, saved, base)
    return [f"--profile={_PROFILE}", *options, *arguments]


def _take_overrides(arguments: list[str]) -> tuple[Settings, list[str]]:
    """Remove each `-c`. Returns those of the settings that we set too, and the others as options again."""
    shared: Settings = {}
    others = []
    for setting in take_values(arguments, "--config", "-c"):
        key, has_value, value = (part.strip() for part in setting.partition("="))
        if not has_value or key.partition(".")[0] not in _SHARED_KEYS:
            others.append(f"--config={setting}")
            continue
        try:
            parsed = TomlFormat().load(f"value = {value}")["value"]
        except ValueError:  # Codex takes it as a string then.
            parsed = value.strip("\"'")
        shared = merged(shared, nested(key.split("."), parsed))
    return shared, others


def _open_slots(
    handover: Handover, layers: list[Settings], profile: Settings, arguments: list[str]
) -> list[str]:
    """Let Codex's own sandbox write in the slots, and nowhere new besides. Returns options for that.

    `layers` are the user's settings, weakest first.
    """
    tree = find_work_tree(os.getcwd())
    projects = reduce(merged, layers).get("projects", {})
    known = [path for path in (os.getcwd(), *((tree.top, tree.main_top) if tree else ())) if path in projects]
    is_trusted = bool(known) and projects[known[0]].get("trust_level") == "trusted"
    if is_trusted:
        layers = [*layers[:-1], *map(_read_config, _project_configs()), layers[-1]]
    settings = reduce(merged, layers)
    given = take_option(arguments, "--sandbox", "-s")
    mode = given or next((layer[key] for layer in layers[::-1] for key in _MODE_KEYS if key in layer), None)
    if not mode and {"exec", "e"} & set(arguments) and "--trust" not in arguments and not known:
        # Otherwise it may come to write: in a project that it knows, or once it has asked.
        mode = "read-only"
    if {"--dangerously-bypass-approvals-and-sandbox", "--yolo"} & set(arguments):
        return []
    if mode in (_NO_SANDBOX, f":{_NO_SANDBOX}"):
        return [f"--sandbox={_NO_SANDBOX}"]
    if not handover.can_nest():
        is_distrusted = bool(known) and not is_trusted and not mode
        handover.forbids_writes = is_distrusted or _is_read_only(mode, settings.get("permissions"))
        state = "on, and read-only" if handover.forbids_writes else "on"
        handover.notify(f"Codex's own sandbox is off: it cannot nest here. slotfs's is {state}.")
        return [f"--sandbox={_NO_SANDBOX}"]
    # Each slot by itself: it makes a `.git` in every writable folder, and fails where it cannot.
    slots = handover.writable
    workspace = settings.get("sandbox_workspace_write", {})
    if not isinstance(workspace, dict) or not isinstance(workspace.get("writable_roots", []), list):
        raise UsageError("Codex's sandbox_workspace_write is a table, and writable_roots a list. Mend them.")
    workspace = workspace | {"writable_roots": [*workspace.get("writable_roots", ()), *slots]}
    # As options, since a project's config outranks a profile.
    options = [
        f"--config=sandbox_workspace_write.{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in workspace.items()
    ]
    if mode in (None, "workspace-write"):
        return [*options, *([f"--sandbox={mode}"] if given or "sandbox_mode" in layers[-1] else [])]
    profile.pop("sandbox_mode", None)
    profile.setdefault("permissions", {})[_OURS] = {
        "extends": ":read-only" if mode == "read-only" else mode,
        "filesystem": dict.fromkeys(slots, "write"),
    }
    return [*options, f"--config=default_permissions={_OURS}"]


def _is_read_only(mode: object, profiles: object) -> bool:
    """Whether Codex would keep its shell from writing in the working folder. `profiles` are the user's."""
    seen = []
    while (
        isinstance(profiles, dict)
        and isinstance(profile := profiles.get(str(mode)), dict)
        and mode not in seen
    ):
        rules = _flat(profile.get("filesystem", {})).items()
        if any(rule == "write" and _holds_work(keys[0]) for keys, rule in rules if keys):
            return False
        seen.append(mode)
        mode = profile.get("extends", ":read-only")
    return mode in ("read-only", ":read-only")


def _holds_work(path: str) -> bool:
    return path in (":root", ":workspace_roots", ":project_roots") or is_within(
        os.getcwd(), os.path.expanduser(path)
    )


def standing_choices(saved: str, base: Settings) -> Settings:
    """The choices in the file `saved` that the user's config, `base`, has not overruled since."""
    choices = _read_own(saved)
    replaced, now = _flat(choices.pop(_REPLACED, {})), _flat(base)
    return _unflat({key: value for key, value in _flat(choices).items() if now.get(key) == replaced.get(key)})


def keep_choices(given: Settings, profile: str, saved: str, base: Settings) -> None:
    """Save what the user chose during a run: what has changed in the file `profile` since it held `given`.

    Codex saves a choice, such as trust in a folder, to the profile in use, which ends with the run. A choice
    holds until the user edits that setting in config.toml. To see that, `saved` also has what each replaced.
    """
    before, now = _flat(given), _flat(base)
    new = {key: value for key, value in _flat(_read_own(profile)).items() if value != before.get(key)}
    choices = _flat(standing_choices(saved, base)) | new
    content = _unflat(choices | {(_REPLACED, *key): now[key] for key in choices if key in now})
    if content != _read_own(saved):
        with replacing(f"{os.path.realpath(os.path.dirname(saved))}/{os.path.basename(saved)}") as file:
            file.write(TomlFormat().dump(content).encode())


def _read_config(file: str) -> Settings:
    try:
        return dict(TomlFormat().load(Path(file).read_text("utf-8-sig")))
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML: {error}. Mend it.") from None


def _read_own(file: str) -> Settings:
    """Empty if there is none. A run can write these files, so a link is not followed."""
    return _read_config(file) if os.path.isfile(file) and not os.path.islink(file) else {}


def _flat(value: object, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], object]:
    """Each setting, by the keys that lead to it."""
    if not isinstance(value, dict):
        return {path: value}
    return {key: leaf for name in value for key, leaf in _flat(value[name], (*path, name)).items()}


def _unflat(settings: dict[tuple[str, ...], Any]) -> Settings:
    return reduce(merged, (nested(keys, value) for keys, value in settings.items()), {})


def _find_transcripts(search: Search) -> Iterator[Transcript]:
    home, names, originals = search.place(_FOLDER), {}, {}
    for line in start_of(f"{home}/session_index.jsonl", 64 * MIB).splitlines():
        with contextlib.suppress(LookupError, TypeError):
            entry = decoded(line)
            name = str(entry["thread_name"] or "")
            names[entry["id"]] = "" if name.startswith(_PLAN_LEAD) else name
    with contextlib.suppress(LookupError, TypeError):
        for entry in decoded(start_of(f"{home}/external_agent_session_imports.json", 8 * MIB))["records"]:
            originals[entry["imported_thread_id"]] = str(entry["source_path"])
    for place in _ROLLOUTS:
        for path, st in search.files(search.place(place), 3, r".*\.jsonl(\.zst)?"):
            rollout, thread = _Rollout(PROGRAM.name, path, st), path.rpartition(".jsonl")[0][-36:]
            rollout.original = originals.get(thread, "")
            yield rollout.named(names.get(thread, ""))


class _Rollout(Transcript):
    version_key = "cli_version"

    def records(self, position: Position) -> Iterator[Any]:
        """A prompt that only names the file of an approved plan gets its text, as `plan`."""
        for record in super().records(position):
            match record:
                case {"payload": {"role": "user", "content": [{"text": str(text)}]} as item}:
                    if found := _PLAN_HANDOVER.fullmatch(text):
                        home = re.sub("(.*)/(archived_)?sessions/.*", r"\1", self.path)
                        item["plan"] = decode(start_of(home + found[1]))
            yield record

    def twin(self, folder: str, search: Search) -> str:
        found = re.search(r"/((?:archived_)?sessions)(/(?:\d+/){0,3}[^/]+)$", self.path)
        return search.place(_FOLDER._replace(below=found[1])) + found[2] if found else ""

    def copy_to(self, path: str, may_leave: Callable[[str], bool] | None) -> None:
        def check(copy: IO[bytes]) -> None:
            """Codex lists a conversation under the folder of its latest turn."""
            for record in map(decoded, copy):
                is_command = str(look_up(record, "payload.type")).startswith("exec_")
                named = (look_up(record, name) for name in _FOLDER_KEYS)
                folders = (str(folder) for folder in named if folder is not None)
                if may_leave and not is_command and not all(map(may_leave, folders)):
                    raise ValueError(FOREIGN)

        copy_file(self.path, path, check if may_leave else None)


def _read_record(record: Record, facts: Facts) -> Iterator[Event]:
    """An older fork copies items under new times and with no ids, so a key is a digest of all said so far."""
    # The oldest rollouts have bare items, without `payload` or time.
    kind, item = record.get("type") or record.get("record_type"), record.get("payload", record)
    time = seconds(record.get("timestamp")) or facts.began
    if kind in ("session_meta", None):
        _start(item, facts)
    elif kind == "compacted":
        # The summary is also recorded as the agent's last message.
        if facts.last and entries.digest(item.get("message", "").strip()[-40:]) == facts.last:
            yield entries.RETRACTION
    elif kind == "event_msg":
        yield from _event(item, facts, time)
    elif kind != "response_item" and item is not record:
        facts.is_copying &= kind != "turn_context"
        facts.has_unknown_records |= not _HOUSEKEEPING.fullmatch(kind)
    elif not (record.get("metadata") or {}).get("compaction_output"):
        yield from _item(item, facts, time)


def _event(event: Record, facts: Facts, time: float) -> Iterator[Event]:
    kind = event.get("type")
    if kind in ("task_started", "turn_started"):
        facts.is_copying = str(event.get("turn_id")).startswith("external-import-turn")
    elif kind == "thread_name_updated":
        facts.title = str(event.get("thread_name") or "")
    elif kind == "item_completed" and event["item"].get("status") == "declined":
        yield Result(event["item"]["id"], time).refused()
    elif kind == "turn_aborted":
        yield entries.cut_off(event.get("reason") or "interrupted", time, facts.chain)
    elif kind == "error" or (kind in ("task_complete", "turn_complete") and event.get("error")):
        yield entries.cut_off(event.get("error", event)["message"], time, facts.chain)


def _next_key(facts: Facts, text: str, *, is_agents: bool = False) -> str:
    if text:
        facts.chain, facts.last = (
            entries.digest(facts.chain + text),
            entries.digest(text[-40:]) if is_agents else "",
        )
    return facts.chain


def _start(meta: Record, facts: Facts) -> None:
    thread = meta.get("id") or meta["session_id"]
    if not facts.id:
        facts.began = seconds(meta.get("timestamp"))
        facts.is_aside = isinstance(meta.get("source"), dict) and "subagent" in meta["source"]
    if not facts.is_understood:  # A fork that copies starts with its ancestors' heads, the oldest last.
        facts.chain = entries.digest(
            thread if "history_base" in meta else meta.get("forked_from_id") or thread
        )
    git = meta.get("git") or {}
    facts.learn(id=thread, folder=meta.get("cwd"), version=meta.get("cli_version"))
    facts.learn(branch=git.get("branch"), remote=git.get("repository_url"), commit=git.get("commit_hash"))


def _item(item: Record, facts: Facts, time: float) -> Iterator[Event]:
    kind = item.get("type") or item.get("record_type", "message")
    if kind in ("message", "agent_message"):
        recorded, role = text_of(item.get("content")), item["role"] if kind == "message" else ""
        if recorded.startswith(("<turn_aborted>", "<subagent_notification>", "Message Type: FINAL_ANSWER")):
            yield from _notice(recorded, facts, time)
        if role == "user":
            yield from _prompt(item, recorded, facts, time)
        elif role == "assistant":
            yield from _answer(recorded.strip(), facts, time)
    elif kind.endswith("_call"):
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        if kind == "function_call" and isinstance(arguments, str):
            arguments = json.loads(arguments)
        call = called(
            item.get("name") or kind.removesuffix("_call"), arguments, time, "", item.get("call_id")
        )
        yield call._replace(entry=call.entry._replace(key=_next_key(facts, call.entry.text)))
    elif kind.endswith("_output"):
        yield from _output(item, time)
    else:
        facts.has_unknown_records |= not _HOUSEKEEPING.fullmatch(kind)


def _notice(text: str, facts: Facts, time: float) -> Iterator[Event]:
    if text.startswith("Message Type"):
        yield said(AGENT, text.partition("Payload:")[2], time, facts.chain, entries.SUBAGENT)
    elif entries.inside("turn_aborted", text):
        yield entries.cut_off("interrupted", time, facts.chain)
    elif isinstance(news := decoded(entries.inside("subagent_notification", text).encode()), dict):
        yield from _reports({news.get("agent_path") or news["agent_id"]: news.get("status")}, time)


def _reports(statuses: Record, time: float) -> Iterator[Event]:
    """One may come both as a notice and to a call that waits for it, so its key is the subagent."""
    for subagent, status in statuses.items():
        if isinstance(status, dict) and isinstance(status.get("completed"), str):
            yield said(AGENT, status["completed"], time, str(subagent), entries.SUBAGENT)


def _prompt(item: Record, recorded: str, facts: Facts, time: float) -> Iterator[Event]:
    if not facts.folder and (found := re.search("(?:<cwd>|working directory: )(/[^<\n]*)", recorded)):
        facts.learn(folder=found[1])
    entry = said(USER, _typed(item), time, "")
    entry = entry._replace(key=_next_key(facts, entry.text))
    yield from [entries.injected(recorded)] if entry.text != recorded else ()
    if entry.text == _APPROVALS[0] or entry.text.startswith(_APPROVALS[1]) or "plan" in item:
        yield entries.injected(recorded)
        yield said(AGENT, item.get("plan", ""), time, entry.key, entries.PLAN)
        entry = entry._replace(text=entries.WORDLESS, kind=entries.APPROVAL)
    yield entry


def _typed(item: Record) -> str:
    parts = item["content"] if isinstance(item["content"], list) else [item["content"]]
    kinds = (item.get("internal_chat_message_metadata_passthrough") or {}).get("content_item_kinds") or []
    texts = []
    for part, kind in zip(
        parts, kinds if len(kinds) == len(parts) else ["unknown"] * len(parts), strict=True
    ):
        text = _EDITOR_CONTEXT.sub("", text_of([part]))
        if kind == "user.text" and not text.startswith(("<image", "</image>")):
            texts.append(text)
        elif kind.startswith(("user.", "unknown")) and not _NOT_TYPED.match(text):
            texts.append(entries.typed_in([text], _TAGS))
    return text_of(texts)


def _answer(text: str, facts: Facts, time: float) -> Iterator[Event]:
    key = _next_key(facts, text, is_agents=True)
    if plan := entries.inside("proposed_plan", text):
        around = text.partition("<proposed_plan>")[0] + text.rpartition("</proposed_plan>")[2]
        yield entries.injected(text)
        yield said(AGENT, around, time, key)
        yield said(AGENT, plan, time, key, entries.PLAN)
    else:
        yield said(AGENT, text, time, key)


def _output(item: Record, time: float) -> Iterator[Event]:
    result, output = Result(str(item.get("call_id")), time), item.get("output")
    text = text_of(output.get("content") if isinstance(output, dict) else output)
    value = decoded(text.encode(errors="replace")) if text.startswith("{") else None
    fields = value if isinstance(value, dict) else {}
    if isinstance(answers := fields.get("answers"), dict):
        given = {key: [one.removeprefix("user_note: ") for one in answers[key]["answers"]] for key in answers}
        yield result._replace(answers={key: text_of(given[key]) for key in given})
    elif _REFUSAL.match(text):
        yield result.refused()
    elif isinstance(fields.get("metadata"), dict) and fields["metadata"].get("exit_code"):
        yield result.failed(str(fields.get("output")))
    elif _FAILURE.match(text):
        yield result.failed(text.split("\nOutput:\n", 1)[-1])
    else:
        yield result
    if isinstance(fields.get("status"), dict):
        yield from _reports(fields["status"], time)


PROGRAM: AgentProgram = AgentProgram(
    name="codex",
    title="Codex",
    package="@openai/codex",
    folder=_FOLDER,
    hooks=Hooks(
        "hooks.json",
        events=_EVENTS,
        # Its server opens files itself for these two tools, so only the hook says whose call that is.
        matchers={"tool": "^(apply_patch|view_image)$", "result": "^Bash$"},
        budget=9_500,
        shares_context=True,
        tells_failure=False,
        has_login_shell=True,
        variables=["CODEX_THREAD_ID", "CODEX_SESSION_ID"],
    ),
    transcripts=Transcripts(_find_transcripts, _read_record),
    command_line=CommandLine(
        piped=["exec", "--skip-git-repo-check", "--sandbox=read-only"],
        resuming=("resume", "fork"),
        management=_MANAGEMENT,
        switches=("--strict-config", "--no-daemon"),
    ),
    settings=_settings,
    launch=_launch,
    obstacles=_obstacles,
    layout=Layout(
        settings=(
            "*.toml",
            "hooks.json",
            "hooks",
            "rules",
            "prompts",
            "plugins",
            "themes",
            "packages",
            ".env",
        ),
        logins=("auth.json", ".credentials.json"),
        transcripts=_ROLLOUTS,
        project_settings=(".codex/config.toml", ".codex/hooks.json", ".codex/hooks", ".codex/rules"),
        borrowed_logins={r'model_provider *= *"amazon-bedrock': ".aws"},
    ),
    link=f"{_PROFILE}.config.toml",
    setup_note="Codex runs only hooks that you have approved, so this also records your approval of ours.",
)
