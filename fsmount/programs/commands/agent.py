"""`slotfs agent`."""

from fsmount.cli.launch import ensure_mounted
from fsmount.cli.options import (
    MISSION,
    NO_NETWORK,
    REQUIRE_MEMORY,
    RUN_ID,
    WRITES,
    Command,
    argument,
)
from fsmount.cli.output import notify
from fsmount.host.places import find_places
from fsmount.programs.commands._start import agent_program
from fsmount.programs.known import PROGRAMS
from fsmount.runs.commands._launch import (
    DEVICES,
    DIRECT_SCRATCH,
    HIDDEN,
    NO_SANDBOX,
    READS,
    RunOptions,
    run_program,
)
from fsmount.runs.requests import FindResumable
from policy.runs.sandbox import SandboxSettings


@Command("Runs", ignore_unknown_options=True)
def agent(
    program: str = argument("PROGRAM", "claude, codex, gemini, opencode, copilot or qwen."),
    arguments: list[str] | None = argument("[-- ARGS...]", "Its own arguments."),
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
) -> int:
    """Start an agent program in a sandbox, with its project's memory.

    Example: slotfs agent claude -- -p "Fix the failing test"
    """
    settings = SandboxSettings(
        writes or (),
        hidden or (),
        devices or (),
        False if no_network else None,
        direct_scratch or None,
        read=reads or (),
    )
    options = RunOptions(mission, run_id, settings, not no_sandbox, requires_memory)
    places, arguments = find_places(), arguments or []
    with agent_program(program, arguments, notify, sandboxed=options.sandbox) as agent:
        options.refuse_unfit()
        ensure_mounted(places)
        if run_id is None and (command_line := PROGRAMS[program].command_line).resumes(arguments):
            run, notice = FindResumable(mission, program, command_line.conversation_in(arguments)).ask()
            notify(notice)
            options = options._replace(name=run)
        return run_program(places.home, options, agent, notify)
