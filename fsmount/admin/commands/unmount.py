"""`slotfs unmount`."""

from fsmount.cli import launch
from fsmount.cli.client import OtherRelease
from fsmount.cli.options import YES, Command
from fsmount.cli.output import out
from fsmount.host.mounts import other_store_at
from fsmount.host.places import find_places
from policy.errors import SlotfsError


@Command("The mount")
def unmount(yes: bool = YES) -> None:
    """Unmount the tree. While a run or a bind is live, or changes wait to be sent, this needs --yes.

    Example: slotfs unmount
    """

    places = find_places()
    try:
        daemon = launch.connect(places.home)
    except OtherRelease:
        if not yes:
            raise
        launch.terminate(places.home)
        out("Stopped")
        return
    if daemon:
        launch.stop(daemon, force=yes)
        out(f"Unmounted {daemon.mountpoint}" if daemon.mountpoint else "Stopped")
    elif launch.clear_crash(places.home):
        out("Cleared the mount that a crash had left")
    elif other := other_store_at(places.mountpoint_or_default, places.home):
        raise SlotfsError(other)
    else:
        out("Not mounted")
