"""What notes add to the daemon."""

from fsmount.daemon.core import Core
from fsmount.notes.remember import RememberFile
from fsmount.vfs.registry import Control


def register(core: Core) -> None:
    core.slots.controls["remember"] = Control(RememberFile)
