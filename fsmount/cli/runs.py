"""Commands that start runs, and keep what they made."""

from fsmount import protocol
from fsmount.cli.options import (
    AS_JSON,
    COMMAND,
    MISSION,
    NO_NETWORK,
    REQUIRE_MEMORY,
    RUN_ID,
    WRITES,
    argument,
    flag,
    option,
)
from fsmount.cli.output import err, notify, out, out_json
from fsmount.cli.progress import showing
from fsmount.client.launch import ensure_mounted, mounted
from fsmount.client.paths import locate
from fsmount.client.rpc import hand_in, warnings_in
from fsmount.client.runs import start_run
from fsmount.client.slots import choose_mission
from fsmount.host.places import find_places
from fsmount.runs.launch import Program, RunOptions, run_program
from policy.errors import UsageError
from policy.runs.sandbox import SandboxSettings
from policy.text import printable

_HIDDEN = option("--hide", "PATH", "Keep this out of its sight. Repeatable.")
_DEVICES = option("--device", "PATH", "Let it use this device. Repeatable.")
_NO_SANDBOX = flag("--no-sandbox", "Run on the host. The rules then prevent accidents only.")
_DIRECT_SCRATCH = flag("--direct-scratch", "Bind the scratchpad from the disk: faster, with no quota.")


def agent(
    program: str = argument("PROGRAM", "claude, codex, gemini, opencode or copilot."),
    arguments: list[str] | None = argument("[-- ARGS...]", "Its own arguments."),
    mission: str | None = MISSION,
    run_id: str | None = RUN_ID,
    writes: list[str] | None = WRITES,
    hidden: list[str] | None = _HIDDEN,
    devices: list[str] | None = _DEVICES,
    no_network: bool = NO_NETWORK,
    no_sandbox: bool = _NO_SANDBOX,
    direct_scratch: bool = _DIRECT_SCRATCH,
    requires_memory: bool = REQUIRE_MEMORY,
) -> int:
    """Start an agent program in a sandbox, with its project's memory.

    Example: slotfs agent claude -- -p "Fix the failing test"
    """
    from fsmount.programs.start import run_agent

    settings = SandboxSettings(
        writes or (), hidden or (), devices or (), False if no_network else None, direct_scratch or None
    )
    options = RunOptions(mission, run_id, settings, not no_sandbox, requires_memory)
    return run_agent(find_places(), options, program, arguments or [], notify)


def run(
    command: list[str] = COMMAND,
    mission: str | None = MISSION,
    run_id: str | None = RUN_ID,
    writes: list[str] | None = WRITES,
    hidden: list[str] | None = _HIDDEN,
    devices: list[str] | None = _DEVICES,
    no_network: bool = NO_NETWORK,
    no_sandbox: bool = _NO_SANDBOX,
    direct_scratch: bool = _DIRECT_SCRATCH,
    requires_memory: bool = REQUIRE_MEMORY,
) -> int:
    """Run a command in a sandbox that has its mission's slots under /slots.

    Example: slotfs run --mission default -- ls /slots
    """

    settings = SandboxSettings(
        writes or (), hidden or (), devices or (), False if no_network else None, direct_scratch or None
    )
    options, places = RunOptions(mission, run_id, settings, not no_sandbox, requires_memory), find_places()
    options.refuse_unfit()
    program = Program.plain(command)
    return run_program(ensure_mounted(places).daemon, places.home, options, program, notify)


def init(name: str | None = argument("[NAME]", "By default the folder's."), as_json: bool = AS_JSON) -> None:
    """Give the current project a mission of its own, with a memory and a scratchpad.

    Example: slotfs init
    """
    from fsmount.client.projects import init_project

    project = init_project(mounted(), name)
    if as_json:
        out_json(project._asdict())
        return
    for line in project.report():
        out(line)


def binds(
    mission: str | None = MISSION,
    run_id: str | None = RUN_ID,
    form: str = option("--format", "json|bwrap|docker", "JSON, or quoted shell words.", "json"),
    as_json: bool = flag("--json"),
) -> None:
    """Start or resume a run, and print what a sandbox of your own has to bind where.

    Example: slotfs binds --mission default --format bwrap
    """
    from fsmount.runs import binds as forms

    (daemon := mounted()).require_tree()
    started = start_run(daemon, choose_mission(daemon, mission, run_id), run_id, None)
    render = {"json": forms.as_json, "bwrap": forms.for_bwrap, "docker": forms.for_docker}
    print(render["json" if as_json else form](started))
    for notice in forms.notices(started, form, allow_other=daemon.allow_other):
        notify(notice)


def promote(
    source: str = argument("SOURCE", "A file or folder in a slot."),
    destination: str = argument("DEST", "Its new name in a memory, or a folder there."),
    overwrite: bool = flag("--overwrite --force --yes -y", "Replace what is there."),
    as_json: bool = AS_JSON,
) -> None:
    """Copy a file or folder into a memory, whole or not at all.

    Example: slotfs promote /slots/scratchpad/report.md /slots/memory/
    """

    (origin, target), folder_of = locate(source, destination)
    if not target.slot.is_memory:
        raise UsageError(f"{target} is in a scratchpad, which expires. Promote into a memory.")
    with showing(lambda: f"Promoting {printable(str(origin))}"):
        copy = hand_in(folder_of(target.slot), protocol.Promote(origin, target.path, overwrite))
    warnings = [str(warning) for warning in warnings_in(folder_of(copy.slot))]
    if as_json:
        out_json({"source": str(origin), "destination": str(copy), "warnings": warnings})
        return
    out(f"Promoted {origin} to {copy}")
    for warning in warnings:
        err(f"Warning: {warning}")
