"""Commands that start runs, and keep what they made."""

from enum import StrEnum
from typing import Annotated

import typer

from fsmount.cli.options import AsJson, Command, Config, Home, Mission, NoNetwork, RunId, Writes
from fsmount.cli.output import say, say_json, tell
from fsmount.host.places import find_places


def run(
    command: Command,
    mission: Mission = None,
    run_id: RunId = None,
    writes: Writes = None,
    no_network: NoNetwork = False,
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="Run on the host. The rules then prevent accidents only.")
    ] = False,
    direct_scratch: Annotated[
        bool,
        typer.Option("--direct-scratch", help="Bind the scratchpad from the disk: faster, with no quota."),
    ] = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Run a command in a sandbox that has its mission's slots under /slots.

    Example: slotfs run --mission default -- ls /slots
    """
    from fsmount.sandbox.run import RunOptions, run_command

    options = RunOptions(mission, run_id, writes or [], not no_network, not no_sandbox, direct_scratch)
    status, closing_words = run_command(find_places(home, config), options, command)
    for line in closing_words:
        tell(f"slotfs: {line}")
    raise typer.Exit(status)


class BindFormat(StrEnum):
    json = "json"
    bwrap = "bwrap"
    docker = "docker"


def binds(
    mission: Mission = None,
    run_id: RunId = None,
    form: Annotated[
        BindFormat, typer.Option("--format", help="JSON, or quoted shell words.")
    ] = BindFormat.json,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Start or resume a run, and print what a sandbox of your own has to bind where.

    Example: slotfs binds --mission default --format bwrap
    """
    from fsmount.client.launch import ensure_mounted
    from fsmount.client.runs import start_run
    from fsmount.sandbox import binds as forms

    daemon = ensure_mounted(find_places(home, config)).daemon
    started = start_run(daemon, mission, run_id, hold=False)
    render = {"json": forms.as_json, "bwrap": forms.for_bwrap, "docker": forms.for_docker}
    print(render["json" if as_json else form](started))
    for caution in forms.cautions(started, form, allow_other=daemon.allow_other):
        tell(f"slotfs: {caution}")


def promote(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A file or folder in a slot.")],
    destination: Annotated[
        str, typer.Argument(metavar="DEST", help="Its new name in a memory, or a folder there.")
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", "--force", "--yes", "-y", help="Replace what is there.")
    ] = False,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Copy a file or folder into a memory, whole or not at all.

    Example: slotfs promote /slots/scratchpad/report.md /slots/memory/
    """
    from fsmount.cli.progress import promoting
    from fsmount.client import promote as promotion
    from fsmount.client.paths import locate
    from fsmount.client.slots import warnings_in

    origin, target = locate(lambda: find_places(home, config), source, destination)
    with promoting() as progress:
        copy = promotion.promote(origin, target, overwrite=overwrite, progress=progress)
    warnings = [str(warning) for warning in warnings_in(copy.folder)]
    if as_json:
        say_json({"source": str(origin), "destination": str(copy), "warnings": warnings})
        return
    say(f"Promoted {origin} to {copy}")
    for warning in warnings:
        tell(f"Warning: {warning}")
