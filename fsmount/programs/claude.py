"""Claude Code, which takes all that we add as options that name files."""

import contextlib
import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fsmount.host.worktrees import find_work_tree
from fsmount.programs.adapter import (
    COMMANDS,
    SERVER,
    Adapter,
    Handover,
    Installation,
    folder_at,
    hook_groups,
    take_option,
)
from fsmount.programs.settings_files import Addition
from fsmount.runs.launch import Launch
from policy.errors import UsageError
from policy.names import MISSION_SLOT

Settings = dict[str, Any]


_folder = partial(folder_at, "CLAUDE_CONFIG_DIR", "~/.claude")
_account = partial(folder_at, "CLAUDE_CONFIG_DIR", "~", ".claude.json")


def _more_state() -> list[str]:
    if os.environ.get("CLAUDE_CONFIG_DIR"):
        return []
    with (
        contextlib.suppress(FileExistsError),
        open(_account(), "x", opener=partial(os.open, mode=0o600)) as file,
    ):
        file.write("{}\n")  # Only a file that exists can be made writable.
    return [_account()]


def _allowed(folders: list[str]) -> list[str]:
    files = (f"{tool}(/{folder}/**)" for folder in folders for tool in ("Read", "Edit"))
    return [f"mcp__{SERVER}", *(f"Bash({command} *)" for command in COMMANDS), *files]


def _additions(installation: Installation) -> Iterator[Addition]:
    yield from installation.hooks("claude", settings := f"{_folder()}/settings.json")
    for rule in _allowed([installation.mountpoint]):
        yield Addition(settings, ("permissions", "allow"), rule, is_item=True)
    yield Addition(_account(), ("mcpServers", SERVER), installation.mcp_server("claude"))


def _launch(handover: Handover, program: str, arguments: list[str]) -> Launch:
    given = _given_settings(take_option(arguments, "--settings"))
    theirs = [*_saved_settings(), given]
    settings, sandbox = dict(given), dict(given.get("sandbox", {}))
    if handover.sandboxed:
        sandbox["enableWeakerNestedSandbox"] = True  # It cannot mount a /proc of its own in ours.
    else:
        files = sandbox["filesystem"] = dict(sandbox.get("filesystem", {}))
        files["allowWrite"] = [*files.get("allowWrite", ()), *handover.writable]
    if _last([s.get("sandbox", {}) for s in theirs], "enabled") and not handover.can_nest:
        sandbox["enabled"] = False
        handover.notify("Claude Code's own sandbox is off: it cannot nest here. slotfs's is on.")
    hooks = settings["hooks"] = dict(given.get("hooks", {}))
    for event, groups in hook_groups("claude", handover.moments).items():
        hooks[event] = [*hooks.get(event, ()), *groups]
    omitted = []
    if MISSION_SLOT in handover.slots:
        settings["autoMemoryDirectory"] = handover.slots[MISSION_SLOT]
        omitted = [f"{MISSION_SLOT}/MEMORY.md"] if _loads_its_memory(theirs, arguments) else []

    prompt = [handover.context(omitted), take_option(arguments, "--append-system-prompt")]
    if file := take_option(arguments, "--append-system-prompt-file"):
        prompt.append(Path(file).read_text("utf-8-sig", "replace"))
    allowed = _allowed([handover.slots_folder, *handover.slots.values()])
    permissions = dict(given.get("permissions", {}))
    permissions["allow"] = [*permissions.get("allow", ()), *allowed]
    # Not each slot: its sandbox makes a `.claude` in these, which a memory does not allow.
    permissions["additionalDirectories"] = [
        *permissions.get("additionalDirectories", ()),
        handover.slots_folder,
    ]
    # With `=`, because some of these would take the user's prompt for one more value.
    options = {
        "append-system-prompt-file": handover.write("context.md", "\n".join(filter(None, prompt))),
        "mcp-config": handover.write("mcp.json", json.dumps({"mcpServers": {SERVER: handover.mcp_server}})),
        "settings": handover.write(
            "settings.json", json.dumps(settings | {"sandbox": sandbox, "permissions": permissions})
        ),
    }
    ours = [f"--{name}={value}" for name, value in options.items()]
    return handover.launch([program, *ours, *arguments])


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
    for file in (f"{_folder()}/settings.json", *project):
        with contextlib.suppress(OSError, ValueError):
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


ADAPTER = Adapter(
    "@anthropic-ai/claude-code",
    _folder,
    "settings.json",
    _additions,
    _launch,
    headless=("-p", "--print"),
    piped=["-p"],
    resuming=("-r", "--resume", "-c", "--continue", "--from-pr"),
    more_state=_more_state,
)
