"""`slotfs init`."""

from fsmount.cli.options import AS_JSON, Command, argument
from fsmount.daemon.call import Call
from fsmount.projects.finding import Projects


@Command("Setting up")
async def init(
    call: Call,
    name: str | None = argument("[NAME]", "With one, also a subfolder is a project of its own."),
    as_json: bool = AS_JSON,
) -> None:
    """Give the current project a mission of its own, with a memory and a scratchpad.

    Example: slotfs init
    """
    project = await call.core[Projects].init(call, name)
    if as_json:
        call.out_json(project._asdict())
    else:
        call.out(*project.report())
