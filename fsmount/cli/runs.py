"""Commands that start runs, and keep what they made."""

from enum import StrEnum
from typing import Annotated

import typer

from fsmount import protocol
from fsmount.cli.options import (
    AsJson,
    Command,
    Config,
    Devices,
    DirectScratch,
    Hidden,
    Home,
    Mission,
    NoNetwork,
    NoSandbox,
    RunId,
    Writes,
)
from fsmount.cli.output import err, out, out_json
from fsmount.host.places import find_places
from policy.runs.sandbox import SandboxSettings


def agent(
    program: Annotated[str, typer.Argument(metavar="claude|codex|gemini", help="The agent program.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS...]", help="Its own arguments.")
    ] = None,
    mission: Mission = None,
    run_id: RunId = None,
    writes: Writes = None,
    hidden: Hidden = None,
    devices: Devices = None,
    no_network: NoNetwork = False,
    no_sandbox: NoSandbox = False,
    direct_scratch: DirectScratch = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Start Claude Code, Codex or Gemini CLI in a run, with its project's memory.

    Example: slotfs agent claude -- -p "Fix the failing test"
    """
    from fsmount.agents.start import run_agent
    from fsmount.sandbox.run import RunOptions

    settings = _settings(writes, hidden, devices, no_network, direct_scratch)
    options = RunOptions(mission, run_id, settings, not no_sandbox)
    raise typer.Exit(run_agent(find_places(home, config), options, program, arguments or [], _notify))


def run(
    command: Command,
    mission: Mission = None,
    run_id: RunId = None,
    writes: Writes = None,
    hidden: Hidden = None,
    devices: Devices = None,
    no_network: NoNetwork = False,
    no_sandbox: NoSandbox = False,
    direct_scratch: DirectScratch = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Run a command in a sandbox that has its mission's slots under /slots.

    Example: slotfs run --mission default -- ls /slots
    """
    from fsmount.client.launch import ensure_mounted
    from fsmount.sandbox.run import Program, RunOptions, run_program

    settings = _settings(writes, hidden, devices, no_network, direct_scratch)
    options, places = RunOptions(mission, run_id, settings, not no_sandbox), find_places(home, config)
    options.refuse_unfit()
    program = Program.plain(command)
    raise typer.Exit(run_program(ensure_mounted(places).daemon, places.home, options, program, _notify))


def _settings(
    writes: list[str] | None,
    hidden: list[str] | None,
    devices: list[str] | None,
    no_network: bool,
    direct_scratch: bool,
) -> SandboxSettings:
    return SandboxSettings(
        writes or (), hidden or (), devices or (), False if no_network else None, direct_scratch or None
    )


def _notify(line: str) -> None:
    err(f"slotfs: {line}")


def init(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default the folder's.")] = None,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Give the current project a mission of its own, with a memory and a scratchpad.

    Example: slotfs init
    """
    from fsmount.client.launch import ensure_mounted
    from fsmount.client.projects import init_project

    project = init_project(ensure_mounted(find_places(home, config)).daemon, name)
    if as_json:
        out_json(project._asdict())
        return
    for line in project.report():
        out(line)


def runs(
    name: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Show what this run did.")] = None,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """List the runs, newest first, or show what one changed and proposed.

    Example: slotfs runs k3f9x0a1b2c4
    """
    from fsmount.cli.run_reports import print_run, print_runs
    from fsmount.client.launch import ensure_mounted

    daemon = ensure_mounted(find_places(home, config)).daemon
    if name is None:
        (out_json if as_json else print_runs)(daemon.ask(protocol.ListRuns(None)))
    else:
        print_run(daemon, name, as_json=as_json)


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
    from fsmount.client.slots import choose_mission
    from fsmount.sandbox import binds as forms

    daemon = ensure_mounted(find_places(home, config)).daemon
    started = start_run(daemon, choose_mission(daemon, mission, run_id), run_id, None)
    render = {"json": forms.as_json, "bwrap": forms.for_bwrap, "docker": forms.for_docker}
    print(render["json" if as_json else form](started))
    for notice in forms.notices(started, form, allow_other=daemon.allow_other):
        err(f"slotfs: {notice}")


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
    from fsmount.client.paths import locate
    from fsmount.client.promote import Promotion
    from fsmount.client.rpc import warnings_in

    (origin, target), folder_of = locate(lambda: find_places(home, config), source, destination)
    with promoting() as progress:
        copy = Promotion(folder_of, progress).promote(origin, target, overwrite=overwrite)
    warnings = [str(warning) for warning in warnings_in(folder_of(copy.slot))]
    if as_json:
        out_json({"source": str(origin), "destination": str(copy), "warnings": warnings})
        return
    out(f"Promoted {origin} to {copy}")
    for warning in warnings:
        err(f"Warning: {warning}")
