"""opencode, which takes what we add as a layer of config. A plugin calls our hook for the context."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fsmount.host.membership import AGENT_VARIABLE
from fsmount.programs.adapter import (
    SERVER,
    Adapter,
    Handover,
    Installation,
    folder_at,
    hook_line,
    made_folder,
)
from fsmount.programs.codex_choices import merged
from fsmount.programs.settings_files import Addition, JsonFormat
from fsmount.runs.launch import Launch
from policy.errors import UsageError

_folder = partial(folder_at, "XDG_CONFIG_HOME", "~/.config", "opencode")
_PLUGIN_FILE, _LAYER = f"plugins/{SERVER}.js", "OPENCODE_CONFIG_CONTENT"
_STATE = {"XDG_DATA_HOME": "~/.local/share", "XDG_STATE_HOME": "~/.local/state", "XDG_CACHE_HOME": "~/.cache"}


def _plugin(variables: Mapping[str, str], folders: list[str]) -> str:
    settings = {"command": hook_line("opencode", '"$0"', variables), "folders": folders}
    return (
        Path(__file__).with_name("opencode_plugin.js").read_text().replace("SETTINGS", json.dumps(settings))
    )


def _local(server: Mapping[str, Any]) -> dict[str, object]:
    return {
        "type": "local",
        "command": [server["command"], *server["args"]],
        "environment": server.get("env", {}),
    }


def _additions(installation: Installation) -> Iterator[Addition]:
    yield Addition(
        f"{_folder()}/{_PLUGIN_FILE}", (), _plugin(installation.variables, [installation.mountpoint])
    )
    config = f"{_folder()}/opencode.json"
    config += "c" if os.path.exists(f"{config}c") else ""
    yield Addition(config, ("mcp", SERVER), _local(installation.mcp_server("opencode")))


def _launch(handover: Handover, program: str, arguments: list[str]) -> Launch:
    try:
        theirs = dict(JsonFormat().load(os.environ.get(_LAYER) or "{}"))
    except (ValueError, TypeError):
        raise UsageError(f"${_LAYER} is not a JSON object of settings. Mend it.") from None
    plugins = [f"file://{handover.write('slotfs.js', _plugin({}, []))}"] if handover.moments else []
    folders = {f"{folder}/*": "allow" for folder in (handover.slots_folder, *handover.slots.values())}
    ours = {
        "mcp": {SERVER: _local(handover.mcp_server)},
        "plugin": [*theirs.get("plugin", ()), *plugins],
        "permission": {"external_directory": folders},
    }
    return handover.launch(
        [program, *arguments], **{_LAYER: json.dumps(merged(theirs, ours)), AGENT_VARIABLE: "hooks"}
    )


ADAPTER = Adapter(
    "opencode-ai",
    _folder,
    _PLUGIN_FILE,
    _additions,
    _launch,
    headless=(),
    piped=["run"],
    resuming=("-c", "--continue", "-s", "--session"),
    more_state=lambda: [made_folder(folder_at(name, usual, "opencode")) for name, usual in _STATE.items()],
)
