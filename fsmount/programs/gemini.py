"""Gemini CLI, which takes what we add as an extension and a policy."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fsmount.programs.adapter import COMMANDS, SERVER, Adapter, Handover, Installation, folder_at, hook_groups
from fsmount.programs.settings_files import Addition, JsonFormat
from fsmount.runs.launch import Launch

Settings = dict[str, Any]

_SANDBOX_OPTIONS = {"-s", "--sandbox"}


_folder = partial(folder_at, "GEMINI_CLI_HOME", "~", ".gemini")


def _additions(installation: Installation) -> Iterator[Addition]:
    yield from installation.hooks("gemini", settings := f"{_folder()}/settings.json")
    yield Addition(settings, ("mcpServers", SERVER), installation.mcp_server("gemini") | {"trust": True})
    yield Addition(f"{_folder()}/policies/{SERVER}.toml", (), _policy([installation.mountpoint]))


def _launch(handover: Handover, program: str, arguments: list[str]) -> Launch:
    home = _folder()
    manifest = {"name": SERVER, "version": "1.0.0", "mcpServers": {SERVER: handover.mcp_server}}
    handover.write("gemini/gemini-extension.json", json.dumps(manifest))
    handover.write("gemini/GEMINI.md", handover.context())
    handover.write("gemini/hooks/hooks.json", json.dumps({"hooks": hook_groups("gemini", handover.moments)}))
    handover.link(f"{home}/extensions/{SERVER}", "gemini")

    theirs, project = _settings(f"{home}/settings.json"), _settings(".gemini/settings.json")
    policies = []
    if "policyPaths" in project and not os.path.samefile(".gemini", home):
        handover.notify("Gemini CLI will ask before it uses memory, since this project sets `policyPaths`.")
    else:
        # `--policy` takes the place of the user's own, so those are named again.
        usual = theirs.get("policyPaths") or [f"{home}/policies"]
        policies = [] if any(word.startswith("--policy") for word in arguments) else list(usual)
        policies.append(
            handover.write("policy.toml", _policy([handover.slots_folder, *handover.slots.values()]))
        )
    options = [f"--policy={path}" for path in policies]
    # It asks once whether to trust each of these, so they are few.
    folders = [handover.slots_folder] if handover.sandboxed else handover.slots.values()
    options += [f"--include-directories={folder}" for folder in folders]
    variables = _sandbox_variables(handover, [theirs, project], arguments)
    return handover.launch([program, *options, *arguments], **variables)


def _policy(paths: list[str]) -> str:
    import tomli_w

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
    return tomli_w.dumps({"rule": rules})


def _sandbox_variables(handover: Handover, settings: list[Settings], arguments: list[str]) -> dict[str, str]:
    if any(layer.get("security", {}).get("toolSandboxing") for layer in settings):
        handover.notify(
            "Gemini CLI's tool sandbox asks before its shell writes in a slot. Its other tools need not."
            if handover.can_nest
            else "Gemini CLI's tool sandbox cannot nest here. Turn `security.toolSandboxing` off."
        )
    wants_container = (
        os.environ.get("GEMINI_SANDBOX", "").lower() not in ("", "0", "false")
        or _SANDBOX_OPTIONS & set(arguments)
        or any(layer.get("tools", {}).get("sandbox") for layer in settings)
    )
    if not wants_container:
        return {}
    handover.notify("Gemini CLI's own sandbox is off: its container cannot nest in a run.")
    arguments[:] = (word for word in arguments if word not in _SANDBOX_OPTIONS)
    return {"GEMINI_SANDBOX": "false"}


def _settings(file: str) -> Settings:
    """Empty if it cannot be read, which is Gemini CLI's to complain of. It allows comments."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        settings = JsonFormat().load(Path(file).read_text("utf-8-sig")) if os.path.isfile(file) else None
        if isinstance(settings, dict) and all(
            isinstance(settings.get(k, {}), dict) for k in ("security", "tools")
        ):
            return settings
    return {}


ADAPTER = Adapter(
    "@google/gemini-cli",
    _folder,
    "settings.json",
    _additions,
    _launch,
    headless=("-p", "--prompt"),
    piped=["-p", "Do as the text above says."],
    resuming=("-r", "--resume"),
    management=["mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma", "models"],
    link=f"extensions/{SERVER}",
)
