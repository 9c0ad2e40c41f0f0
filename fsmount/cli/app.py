"""The commands, in their groups. Agents call them often, so each imports what it needs only when it runs."""

import importlib
import os
from typing import Annotated

import typer

from fsmount.cli.options import Config, Home
from fsmount.cli.output import out

# Each heading of the help, with its module in `fsmount.cli` and the functions there.
_GROUPS = {
    "The mount": ("mounting", ["mount", "unmount", "restart", "status", "check", "sweep"]),
    "Runs": ("runs", ["agent", "init", "run", "runs", "binds", "promote"]),
    "For agents": ("agents", ["context", "recall", "remember", "forget", "propose", "mcp", "core"]),
    "History": ("history", ["log", "diff", "restore", "undo", "redact"]),
    "Learning": ("learning", ["tidy", "retro", "inbox", "accept", "reject", "learn"]),
    "Remote memory": ("remote", ["keygen", "leave", "salvage"]),
}
COMMANDS = {name: (heading, module) for heading, (module, names) in _GROUPS.items() for name in names}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        out(f"slotfs {version('slotfs')}")
        raise typer.Exit


def slotfs(
    home: Home = None,
    config: Config = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Memory for AI agents that is just files.

    Example: slotfs agent claude
    """
    chosen = {"SLOTFS_HOME": home, "SLOTFS_CONFIG": config}
    os.environ.update({name: path for name, path in chosen.items() if path})


def build_app(wanted: str) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(slotfs)
    # Loading a command and building its parser take milliseconds, so only the one that is named gets that.
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        heading, module = COMMANDS[name]
        command = getattr(importlib.import_module(f"fsmount.cli.{module}"), name)
        app.command(rich_help_panel=heading, context_settings={"allow_interspersed_args": name != "run"})(
            command
        )
    return app
