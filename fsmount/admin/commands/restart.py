"""`slotfs restart`."""

from fsmount.admin.commands.mount import announce
from fsmount.cli import launch
from fsmount.cli.options import Command
from fsmount.cli.output import out
from fsmount.host.places import find_places


@Command("The mount")
def restart() -> None:
    """Put the installed version in place of the running daemon. Runs and open files notice only a pause.

    Example: slotfs restart
    """

    daemon, is_new, starter = launch.ensure_mounted(find_places())
    if is_new:
        announce(daemon.mountpoint, starter)
    else:
        served = daemon.mountpoint or "without a tree"
        out(f"Restarted. Process {launch.restart(daemon).pid} serves {served}")
