"""The `slotfs` command.

Agents call it often, so a command imports what it needs only when it runs.
"""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from fsmount.cli import agents, history, learning, mounting, remote, runs
from fsmount.cli.options import Config, Home
from fsmount.cli.output import say, tell
from policy.errors import SlotfsError

_GROUPS: dict[str, list[Callable[..., None]]] = {
    "The mount": [mounting.mount, mounting.unmount, mounting.status, mounting.check, mounting.sweep],
    "Runs": [runs.agent, runs.init, runs.run, runs.runs, runs.binds, runs.promote],
    "For agents": [agents.context, agents.remember, agents.propose, agents.mcp, agents.core],
    "History": [history.log, history.diff, history.restore, history.undo, history.redact],
    "Learning": [learning.retro, learning.inbox, learning.accept, learning.reject, learning.learn],
    "Remote memory": [remote.keygen, remote.leave, remote.salvage],
}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"slotfs {version('slotfs')}")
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


def _app(wanted: str) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(slotfs)
    commands = [(group, command) for group, members in _GROUPS.items() for command in members]
    # Building a command's parser takes a millisecond or two, so only the one that is named gets built.
    for group, command in [pair for pair in commands if pair[1].__name__ == wanted] or commands:
        settings = {"allow_interspersed_args": command is not runs.run}
        app.command(rich_help_panel=group, context_settings=settings)(command)
    return app


def main() -> None:
    atexit.register(gc.freeze)  # Spares the collection at exit, which is a fifth of a short command.
    try:
        _app(sys.argv[1] if len(sys.argv) > 1 else "")(prog_name="slotfs")
    except SlotfsError as error:
        tell(f"slotfs: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        remedy = "Run `slotfs mount`" if error.errno == errno.ENOTCONN else "Mend that and try again"
        tell(f"slotfs: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}. {remedy}.")
        sys.exit(1)
