"""Which commands there are."""

import os

from fsmount.cli.options import PLACES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Each heading of the help, with its modules in `fsmount.cli` and the functions there.
_GROUPS = {
    "Setting up": {"setup": "setup", "conversations": "import", "projects": "project"},
    "The mount": {"mounting": "mount unmount restart status check sweep"},
    "Runs": {"runs": "agent init run binds promote", "run_reports": "runs"},
    "For agents": {"agents": "context recall remember forget propose mcp core", "hook": "hook"},
    "History": {"history": "log diff restore undo redact", "why": "why"},
    "Learning": {"learning": "tidy retro inbox accept reject learn"},
    "Remote memory": {"remote": "share join rekey keygen leave salvage"},
}
COMMANDS = {
    name: (heading, module)
    for heading, modules in _GROUPS.items()
    for module, names in modules.items()
    for name in names.split()
}


def load(name: str) -> "Callable[..., int | None]":
    """The command's function. It may return an exit status."""
    module = vars(__import__(f"fsmount.cli.{COMMANDS[name][1]}", fromlist=[name]))
    command: Callable[..., int | None] = module.get(name) or module[f"{name}_"]
    return command


def set_places(values: dict[str, str | None]) -> None:
    """Take `--home` and `--config` out of `values`, and put them in the environment."""
    for option, variable in PLACES.items():
        if path := values.pop(option, None):
            os.environ[variable] = path
