"""`slotfs mcp`."""

from fsmount.cli.options import MISSION, RUN_ID, Command, option
from fsmount.mcp.server import serve


@Command("For agents", for_agents=True)
def mcp(
    mission: str | None = MISSION,
    run_id: str | None = RUN_ID,
    program: str | None = option("--for", "PROGRAM", "Serve the conversations that its hooks report."),
) -> None:
    """Serve the slots as MCP tools, on standard input and output. Outside a run, this is a run of its own.

    Example: slotfs mcp --mission analyst
    """
    serve(mission, run_id, program)
