"""Codex, which takes what we add as a profile: a layer on top of the user's config."""

import json
import os
from functools import reduce

from fsmount.agents.adapter import SERVER, Adapter, Handover, state_folder, take_option, take_values
from fsmount.agents.codex_choices import Config, keep_choices, merged, read_config, standing_choices
from fsmount.host.worktrees import ancestors, find_work_tree
from fsmount.sandbox.run import Launch
from policy.errors import UsageError
from policy.names import is_within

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


def _state() -> list[str]:
    return [state_folder(os.environ.get("CODEX_HOME") or "~/.codex")]


def _launch(handover: Handover, program: str, arguments: list[str]) -> Launch:
    import tomli_w

    (home,) = _state()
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
    approved = {"default_tools_approval_mode": "approve", "required": True}
    profile.setdefault("mcp_servers", {})[SERVER] = handover.mcp_server | approved
    # A shared background server would work outside this run.
    profile.setdefault("features", {})["daemon_auto_start"] = False
    for group in handover.start_hooks():
        _add_start_hook(profile, link, group)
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


def _add_start_hook(profile: Config, file: str, group: Config) -> None:
    """With the digest by which Codex knows a hook as approved. It would skip any other."""
    import hashlib

    hooks = profile.setdefault("hooks", {})
    groups = hooks.setdefault("SessionStart", [])
    filled = [{"async": False, "timeout": 600} | hook for hook in group["hooks"]]
    identity = {"event_name": "session_start", "hooks": filled}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = hashlib.sha256(os.fsencode(text)).hexdigest()
    hooks.setdefault("state", {})[f"{file}:session_start:{len(groups)}:0"] = {
        "trusted_hash": f"sha256:{digest}"
    }
    groups.append(group)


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
    # Each slot by itself: it makes a `.git` in every writable folder, which the one above cannot hold.
    slots = list(handover.slots.values())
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
    _state,
    _launch,
    headless=("exec", "e"),
    piped=["exec", "--skip-git-repo-check", "--sandbox=read-only"],
    resuming=("resume", "fork"),
    management=_MANAGEMENT,
)
