"""Codex, which takes what we add as a profile: a layer on top of the user's config."""

import json
import os
import re
from collections.abc import Iterator
from functools import partial, reduce

from fsmount.host.worktrees import ancestors, find_work_tree
from fsmount.programs.adapter import (
    SERVER,
    Adapter,
    Handover,
    Installation,
    folder_at,
    hook_groups,
    take_option,
    take_values,
)
from fsmount.programs.codex_choices import Config, keep_choices, merged, read_config, standing_choices
from fsmount.programs.settings_files import Addition, JsonFormat
from fsmount.runs.launch import Launch
from policy.errors import UsageError
from policy.names import SLOT_COMMANDS, is_within

_OURS = "slotfs"
_NO_SANDBOX = "danger-full-access"
_MODE_KEYS = ("sandbox_mode", "default_permissions")
# We set these too. Given with `-c`, they would replace ours.
_SHARED_KEYS = (*_MODE_KEYS, "sandbox_workspace_write", "developer_instructions")
_MANAGEMENT = (
    *("login", "logout", "mcp", "plugin", "features", "update", "doctor", "completion", "help", "sandbox"),
    *("app-server", "exec-server", "remote-control", "cloud", "apply", "execpolicy", "migrate-rollouts"),
    *("migrate-nfs-db", "debug models", "debug app-server", "debug help"),
)


_folder = partial(folder_at, "CODEX_HOME", "~/.codex")
_APPROVED = {"default_tools_approval_mode": "approve"}


def _additions(installation: Installation) -> Iterator[Addition]:
    hooks, config = f"{_folder()}/hooks.json", f"{_folder()}/config.toml"
    for addition in installation.hooks("codex", hooks):
        yield addition
        groups = JsonFormat().load((installation.text_of(hooks) or "{}").lstrip("\ufeff")).get("hooks", {})
        if addition.value in (among := groups.get(event := addition.keys[1], [])):
            key, approval = _approval(
                os.path.realpath(_folder()) + "/hooks.json", event, among, addition.value
            )
            yield Addition(config, ("hooks", "state", key), approval)
    yield Addition(config, ("mcp_servers", SERVER), installation.mcp_server("codex") | _APPROVED)
    # These run outside its sandbox, which cannot be given the tree: it makes a `.git` in a writable folder.
    rule = f'prefix_rule(pattern=["slotfs", {json.dumps(SLOT_COMMANDS)}], decision="allow")\n'
    yield Addition(f"{_folder()}/rules/{_OURS}.rules", (), rule)


def _launch(handover: Handover, program: str, arguments: list[str]) -> Launch:
    import tomli_w

    home = _folder()
    saved, link = f"{home}/{_OURS}.config.toml", f"{home}/{_OURS}-run.config.toml"
    base = read_config(f"{home}/config.toml") if os.path.exists(f"{home}/config.toml") else {}
    # Codex takes only one profile, so the user's goes into ours.
    named = take_option(arguments, "--profile", "-p")
    profile = merged(
        standing_choices(saved, base), read_config(f"{home}/{named}.config.toml") if named else {}
    )
    overrides, options = _take_overrides(arguments)
    layers = [base, dict(profile), overrides]
    theirs = reduce(merged, layers).get("developer_instructions")
    profile["developer_instructions"] = "\n".join(map(str, filter(None, [theirs, handover.context()])))
    profile.setdefault("mcp_servers", {})[SERVER] = handover.mcp_server | _APPROVED | {"required": True}
    # A shared background server would work outside this run.
    profile.setdefault("features", {})["daemon_auto_start"] = False
    for event, (group,) in hook_groups("codex", handover.moments).items():
        hooks = profile.setdefault("hooks", {})
        hooks.setdefault(event, []).append(group)
        hooks.setdefault("state", {}).update([_approval(link, event, hooks[event], group)])
    options += _open_slots(handover, layers, profile, arguments)
    written = handover.write("codex.toml", tomli_w.dumps(profile))
    handover.link(link, "codex.toml")
    handover.afterwards.callback(keep_choices, profile, written, saved, base)
    return handover.launch([program, f"--profile={_OURS}-run", *options, *arguments])


def _take_overrides(arguments: list[str]) -> tuple[Config, list[str]]:
    """Remove each `-c`. Returns those of the settings that we set too, and the others as options again."""
    import tomllib

    shared: Config = {}
    others = []
    for setting in take_values(arguments, "--config", "-c"):
        key, has_value, value = (part.strip() for part in setting.partition("="))
        if not has_value or key.partition(".")[0] not in _SHARED_KEYS:
            others.append(f"--config={setting}")
            continue
        try:
            parsed = tomllib.loads(f"value = {value}")["value"]
        except ValueError:  # Codex takes it as a string then.
            parsed = value.strip("\"'")
        shared = merged(shared, reduce(lambda inner, name: {name: inner}, key.split(".")[::-1], parsed))
    return shared, others


def _approval(file: str, event: str, groups: list[Config], group: Config) -> tuple[str, Config]:
    """The entry of `hooks.state` by which Codex knows a hook as approved. It would skip any other."""
    import hashlib

    event = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
    identity = {"event_name": event, "hooks": [{"async": False} | hook for hook in group["hooks"]]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = hashlib.sha256(os.fsencode(text)).hexdigest()
    return f"{file}:{event}:{groups.index(group)}:0", {"trusted_hash": f"sha256:{digest}"}


def _open_slots(handover: Handover, layers: list[Config], profile: Config, arguments: list[str]) -> list[str]:
    """Let Codex's own sandbox write in the slots, and nowhere new besides. Returns options for that.

    `layers` are the user's settings, weakest first.
    """
    tree = find_work_tree(os.getcwd())
    projects = reduce(merged, layers).get("projects", {})
    known = [path for path in (os.getcwd(), *((tree.top, tree.main_top) if tree else ())) if path in projects]
    if known and projects[known[0]].get("trust_level") == "trusted":
        folders = (f for f in ancestors(os.getcwd()) if is_within(f, tree.top if tree else os.getcwd()))
        files = [file for folder in folders if os.path.isfile(file := f"{folder}/.codex/config.toml")]
        layers = [*layers[:-1], *map(read_config, reversed(files)), layers[-1]]
    given = take_option(arguments, "--sandbox", "-s")
    mode = given or next((layer[key] for layer in layers[::-1] for key in _MODE_KEYS if key in layer), None)
    if not mode and {"exec", "e"} & set(arguments) and "--trust" not in arguments and not known:
        mode = (
            "read-only"  # Otherwise it may come to write: in a project that it knows, or once it has asked.
        )
    if {"--dangerously-bypass-approvals-and-sandbox", "--yolo"} & set(arguments):
        return []
    if mode in (_NO_SANDBOX, f":{_NO_SANDBOX}"):
        return [f"--sandbox={_NO_SANDBOX}"]
    if not handover.can_nest:
        handover.notify("Codex's own sandbox is off: it cannot nest here. slotfs's is on.")
        return [f"--sandbox={_NO_SANDBOX}"]
    # Each slot by itself: it makes a `.git` in every writable folder, and fails where it cannot.
    slots = handover.writable
    workspace = reduce(merged, layers).get("sandbox_workspace_write", {})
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


ADAPTER = Adapter(
    "@openai/codex",
    _folder,
    "hooks.json",
    _additions,
    _launch,
    headless=("exec", "e"),
    piped=["exec", "--skip-git-repo-check", "--sandbox=read-only"],
    resuming=("resume", "fork"),
    management=_MANAGEMENT,
    link=f"{_OURS}-run.config.toml",
)
