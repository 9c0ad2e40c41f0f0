"""Options that several commands share."""

from typing import Annotated

import typer

_PLACES = "Places"

Home = Annotated[
    str | None,
    typer.Option("--home", metavar="DIR", help="The store. Also $SLOTFS_HOME.", rich_help_panel=_PLACES),
]
Config = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="PATH",
        help="A config file, or a folder of them. Also $SLOTFS_CONFIG.",
        rich_help_panel=_PLACES,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
# For a command that asks nothing, though a script may expect it to.
NeedlessYes = Annotated[bool, typer.Option("--yes", "-y", hidden=True)]
Mission = Annotated[
    str | None,
    typer.Option(
        "--mission", metavar="M", help="By default the current run's, else the project's, else `default`."
    ),
]
RunId = Annotated[
    str | None, typer.Option("--id", metavar="RUN", help="Name the run. A known id resumes it.")
]
Command = Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The agent, with its arguments.")]
Writes = Annotated[
    list[str] | None, typer.Option("--write", metavar="PATH", help="Let it write here too. Repeatable.")
]
NoNetwork = Annotated[bool, typer.Option("--no-network", help="Cut it off from the network.")]
Hidden = Annotated[
    list[str] | None, typer.Option("--hide", metavar="PATH", help="Keep this out of its sight. Repeatable.")
]
Devices = Annotated[
    list[str] | None, typer.Option("--device", metavar="PATH", help="Let it use this device. Repeatable.")
]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Run on the host. The rules then prevent accidents only.")
]
DirectScratch = Annotated[
    bool, typer.Option("--direct-scratch", help="Bind the scratchpad from the disk: faster, with no quota.")
]
Memory = Annotated[str, typer.Option("--slot", metavar="SLOT", help="A memory's name or address.")]
