"""`slotfs project`."""

from fsmount.cli.options import NEEDLESS_YES, argument, flag, option
from fsmount.cli.output import out
from fsmount.client.launch import mounted
from fsmount.client.slots import choose_mission
from fsmount.protocol.owner import RenameProject, RetireProject
from policy.errors import UsageError


def project(
    mission: str | None = argument("[MISSION]", "By default the current project's."),
    name: str | None = option("--rename", "NAME", "Its memory, history, runs and conversations go along."),
    retire: bool = flag("--retire", "Take it out of the config. Nothing is deleted."),
    yes: bool = NEEDLESS_YES,
) -> None:
    """Rename a project, or retire it.

    Example: slotfs project --rename store
    """
    if (name is None) != retire:
        raise UsageError("Give either --rename NAME or --retire.")
    mission = choose_mission(daemon := mounted(), mission)
    if name is None:
        files = ", ".join(daemon.ask(RetireProject(mission)))
        out(f"Retired {mission}. Its config is now {files}, and its memory stays in the store.")
        out(f"To bring it back, in its folder: slotfs init {mission}")
    else:
        daemon.ask(RenameProject(mission, name))
        out(f"Renamed {mission} to {name}")
