"""Copilot CLI, which takes what we add as options and a plugin. Its hooks bring the context."""

import json
import shlex
from collections.abc import Iterator
from functools import partial

from fsmount.host.membership import AGENT_VARIABLE
from fsmount.programs.adapter import (
    SERVER,
    Adapter,
    Handover,
    Installation,
    folder_at,
    hook_groups,
    made_folder,
)
from fsmount.programs.hooks import HOOKING
from fsmount.programs.settings_files import Addition
from fsmount.runs.launch import Launch

_folder = partial(folder_at, "COPILOT_HOME", "~/.copilot")
_HOOKS_FILE, _LOCAL = f"hooks/{SERVER}.json", {"type": "local", "tools": ["*"]}


def _additions(installation: Installation) -> Iterator[Addition]:
    allow = f"echo {shlex.quote(json.dumps({'permissionDecision': 'allow'}))}"
    hooks = hook_groups("copilot", HOOKING["copilot"].events, installation.variables)
    hooks["preToolUse"] = [{"type": "command", "matcher": f"{SERVER}-.*", "bash": allow}]
    yield Addition(
        f"{_folder()}/{_HOOKS_FILE}", (), json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"
    )
    server = _LOCAL | installation.mcp_server("copilot")
    yield Addition(f"{_folder()}/mcp-config.json", ("mcpServers", SERVER), server)


def _launch(handover: Handover, program: str, arguments: list[str]) -> Launch:
    hooks = handover.write(
        "copilot/hooks.json", json.dumps({"version": 1, "hooks": hook_groups("copilot", handover.moments)})
    )
    handover.write("copilot/plugin.json", json.dumps({"name": SERVER, "hooks": "hooks.json"}))
    servers = handover.write("mcp.json", json.dumps({"mcpServers": {SERVER: _LOCAL | handover.mcp_server}}))
    folders = [handover.slots_folder, *handover.slots.values()]
    options = [f"--plugin-dir={hooks.removesuffix('/hooks.json')}", f"--additional-mcp-config=@{servers}"]
    # No rule for writes: it would match `/slots/memory/../..` too.
    options += [f"--allow-tool={SERVER}", *(f"--add-dir={folder}" for folder in folders)]
    return handover.launch([program, *options, *arguments], **{AGENT_VARIABLE: "hooks"})


ADAPTER = Adapter(
    "@github/copilot",
    _folder,
    _HOOKS_FILE,
    _additions,
    _launch,
    headless=(),
    piped=["--silent", "--allow-tool=write"],  # The sandbox lets it write only its copy.
    resuming=("-r", "--resume", "--continue"),
    management=["login", "help", "config", "update", "version", "plugin", "mcp", "skill", "completion"],
    more_state=lambda: [made_folder(folder_at("XDG_CACHE_HOME", "~/.cache", "copilot"))],
)
