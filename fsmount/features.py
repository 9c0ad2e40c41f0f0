"""The one list of the features, by which the core finds them without importing any.

In a feature's folder, each module of `commands/` is the command of its name, `tools.py` lists its MCP
`TOOLS`, and `feature.py` has its handlers and `register(core)`. It has only those that it needs.
"""

import os
import sys

TYPE_CHECKING = False  # Every command loads this module, and `typing` would double the time of a short one.
if TYPE_CHECKING:
    from types import ModuleType

    from fsmount.cli.options import Command

FEATURES = (
    "programs",
    "runs",
    "notes",
    "projects",
    "conversations",
    "history",
    "recall",
    "automemory",
    "context",
    "learning",
    "sharing",
    "admin",
    "mcp",  # Part of the core, but it has a command and handlers as a feature does.
)
"""A feature may use those before it. Its commands may use any."""
_TOP = os.path.dirname(__file__)


def _load(module: str) -> "ModuleType":
    __import__(module)
    return sys.modules[module]


def modules_named(name: str) -> "list[ModuleType]":
    """The module of this name from each feature that has one."""
    return [_load(f"fsmount.{one}.{name}") for one in FEATURES if os.path.exists(f"{_TOP}/{one}/{name}.py")]


def command_modules() -> dict[str, str]:
    """By command. A leading `_` marks a helper, and a trailing one sets a name apart from a keyword."""
    return {
        file.removesuffix(".py").rstrip("_"): f"fsmount.{feature}.commands.{file.removesuffix('.py')}"
        for feature in FEATURES
        if os.path.isdir(f"{_TOP}/{feature}/commands")
        for file in sorted(os.listdir(f"{_TOP}/{feature}/commands"))
        if file.endswith(".py") and not file.startswith(("_", "."))
    }


def load_command(module: str) -> "Command":
    command: Command = getattr(_load(module), module.rpartition(".")[2])
    return command
