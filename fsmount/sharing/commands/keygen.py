"""`slotfs keygen`."""

import os

from backends.postgres.keys import write_key
from fsmount.cli.options import Command, argument
from fsmount.cli.output import out
from fsmount.sharing.commands._places import require_extra


@Command("Remote memory")
def keygen(file: str = argument("FILE", "Where to write it.")) -> None:
    """Write a new key for remote memory, which only you can read.

    Example: slotfs keygen ~/.config/slotfs/team.key
    """
    require_extra()
    write_key(os.path.abspath(os.path.expanduser(file)))
    out(f"Wrote {file}. Copy it to each machine, and keep a spare: nothing else opens the memory.")
