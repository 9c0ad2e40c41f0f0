"""Codex, which takes what we add as a profile: a layer on top of the user's config."""

import os
import tempfile
from pathlib import Path
from typing import Any

from fsmount.agents.adapter import SERVER, Adapter, Handover, state_folder, take_option
from fsmount.host.worktrees import find_work_tree
from fsmount.sandbox.run import Launch
from policy.errors import UsageError

Config = dict[str, Any]

_OURS = "slotfs"
_NO_SANDBOX = "danger-full-access"


def _state() -> list[str]:
    return [state_folder(os.environ.get("CODEX_HOME") or "~/.codex")]


def _launch(handover: Handover, program: str, arguments: list[str]) -> Launch:
    import tomli_w

    (home,) = _state()
    # Codex takes only one profile, so the user's goes into ours.
    named = take_option(arguments, "--profile", "-p")
    saved = f"{home}/{_OURS}.config.toml"
    profile = _merged(_read_own(saved), _read(f"{home}/{named}.config.toml") if named else {})
    base = _read(f"{home}/config.toml") if os.path.exists(f"{home}/config.toml") else {}
    theirs = (base | profile).get("developer_instructions")
    profile["developer_instructions"] = "\n".join(filter(None, [theirs, handover.context()]))
    approved = {"default_tools_approval_mode": "approve", "required": True}
    profile.setdefault("mcp_servers", {})[SERVER] = handover.mcp_server | approved
    # A shared background server would work outside this run.
    profile.setdefault("features", {})["daemon_auto_start"] = False
    options = _open_slots(handover, base, profile, arguments)
    written = handover.write("codex.toml", tomli_w.dumps(profile))
    handover.link(f"{home}/{_OURS}-run.config.toml", "codex.toml")
    handover.afterwards.callback(_keep_choices, profile, written, saved)
    return handover.launch([program, f"--profile={_OURS}-run", *options, *arguments])


def _keep_choices(given: Config, file: str, saved: str) -> None:
    """Codex saves a choice, such as trust in a folder, to the profile in use, which ends with the run."""
    import tomli_w

    if choices := _changes(given, _read_own(file)):
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(saved), delete=False) as draft:
            tomli_w.dump(_merged(_read_own(saved), choices), draft)
        os.replace(draft.name, saved)


def _changes(old: Config, new: Config) -> Config:
    changes = {}
    for key, value in new.items():
        if value != old.get(key):
            are_tables = isinstance(value, dict) and isinstance(old.get(key), dict)
            changes[key] = _changes(old[key], value) if are_tables else value
    return changes


def _merged(below: Config, above: Config) -> Config:
    both = (
        key for key, value in above.items() if isinstance(value, dict) and isinstance(below.get(key), dict)
    )
    return below | above | {key: _merged(below[key], above[key]) for key in both}


def _open_slots(handover: Handover, base: Config, profile: Config, arguments: list[str]) -> list[str]:
    """Let Codex's own sandbox write in the slots, and nowhere new besides. Returns options for that."""
    given = take_option(arguments, "--sandbox", "-s")
    mode = (
        given
        or _configured_mode(profile)
        or _configured_mode(base)
        or _default_mode(_merged(base, profile), arguments)
    )
    if mode in (_NO_SANDBOX, f":{_NO_SANDBOX}") or "--dangerously-bypass-approvals-and-sandbox" in arguments:
        return [f"--sandbox={given}"] if given else []
    if not handover.can_nest:
        handover.notify("Codex's own sandbox is off: it cannot nest for root. slotfs's is on.")
        return [f"--sandbox={_NO_SANDBOX}"]
    # Each slot by itself: it makes a `.git` in every writable folder, which the one above cannot hold.
    slots = list(handover.slots.values())
    workspace = base.get("sandbox_workspace_write", {}) | profile.get("sandbox_workspace_write", {})
    profile["sandbox_workspace_write"] = workspace | {
        "writable_roots": [*workspace.get("writable_roots", ()), *slots]
    }
    if mode in (None, "workspace-write"):
        return [f"--sandbox={given}"] if given else []
    profile.pop("sandbox_mode", None)
    profile["default_permissions"] = _OURS
    profile.setdefault("permissions", {})[_OURS] = {
        "extends": ":read-only" if mode == "read-only" else mode,
        "filesystem": dict.fromkeys(slots, "write"),
    }
    return []


def _configured_mode(config: Config) -> str | None:
    """A sandbox mode, or the name of a permission profile."""
    return config.get("sandbox_mode") or config.get("default_permissions")


def _default_mode(config: Config, arguments: list[str]) -> str | None:
    """None if it may come to write in the workspace: in a project that it knows, or once it has asked."""
    tree = find_work_tree(os.getcwd())
    is_known = {os.getcwd(), *((tree.top, tree.main_top) if tree else ())} & set(config.get("projects", ()))
    is_headless = {"exec", "e"} & set(arguments) and "--trust" not in arguments
    return "read-only" if is_headless and not is_known else None


def _read_own(file: str) -> Config:
    """Empty if there is none. A run can write these files, so a link is not followed."""
    return _read(file) if os.path.isfile(file) and not os.path.islink(file) else {}


def _read(file: str) -> Config:
    import tomllib

    try:
        return tomllib.loads(Path(file).read_text("utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML: {error}. Mend it.") from None


ADAPTER = Adapter(
    "@openai/codex", _state, _launch, ("exec", "e"), ["exec", "--skip-git-repo-check", "--sandbox=read-only"]
)
