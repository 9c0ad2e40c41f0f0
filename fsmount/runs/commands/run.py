"""`slotfs run`."""

from fsmount.cli.launch import mounted
from fsmount.cli.options import (
    COMMAND,
    MISSION,
    NO_NETWORK,
    READ_ONLY,
    REQUIRE_MEMORY,
    RUN_ID,
    WRITES,
    Command,
    flag,
)
from fsmount.cli.output import notify
from fsmount.host.places import find_places
from fsmount.runs.commands._launch import (
    DEVICES,
    DIRECT_SCRATCH,
    HIDDEN,
    NO_SANDBOX,
    READS,
    Program,
    RunOptions,
    run_program,
)
from policy.runs.sandbox import SandboxSettings


@Command("Runs", allow_interspersed_args=False)
def run(
    command: list[str] = COMMAND,
    mission: str | None = MISSION,
    run_id: str | None = RUN_ID,
    writes: list[str] | None = WRITES,
    reads: list[str] | None = READS,
    hidden: list[str] | None = HIDDEN,
    devices: list[str] | None = DEVICES,
    no_network: bool = NO_NETWORK,
    no_sandbox: bool = NO_SANDBOX,
    direct_scratch: bool = DIRECT_SCRATCH,
    requires_memory: bool = REQUIRE_MEMORY,
    is_read_only: bool = READ_ONLY,
    removes_scratchpad: bool = flag("--rm", "Delete the scratchpad if the command succeeds."),
) -> int:
    """Run a command in a sandbox that has its mission's slots under /slots.

    Example: slotfs run -- ls /slots
    """

    settings = SandboxSettings(
        writes or (),
        hidden or (),
        devices or (),
        False if no_network else None,
        direct_scratch or None,
        read=reads or (),
    )
    options = RunOptions(
        mission, run_id, settings, not no_sandbox, requires_memory, is_read_only, removes_scratchpad
    )
    places = find_places()
    options.refuse_unfit()
    program = Program.plain(command)
    mounted()
    return run_program(places.home, options, program, notify)
