"""Commands for remote memory."""

import os

from fsmount import protocol
from fsmount.cli.options import (
    AS_JSON,
    NEEDLESS_YES,
    YES,
    argument,
)
from fsmount.cli.output import confirm, out, out_json
from fsmount.client.connection import connect, refuse_in_run
from fsmount.client.launch import mounted
from fsmount.host.places import find_places
from policy.errors import SlotfsError
from policy.remote import INSTALL_REMOTE
from policy.text import count

_SLOT = argument("SLOT", "A remote memory's address.")


def keygen(file: str = argument("FILE", "Where to write it.")) -> None:
    """Write a new key for remote memory, which only you can read.

    Example: slotfs keygen ~/.config/slotfs/team.key
    """

    refuse_in_run()
    try:
        from backends.remote.keys import write_key
    except ModuleNotFoundError:
        raise SlotfsError(f"Remote memory needs the extra `remote`. {INSTALL_REMOTE}.") from None
    write_key(os.path.abspath(os.path.expanduser(file)))
    out(f"Wrote {file}. Copy it to each machine, and keep a spare: nothing else opens the memory.")


def leave(slot: str = _SLOT, yes: bool = NEEDLESS_YES) -> None:
    """Drop this machine's copies of a remote memory, and stop following it. The database keeps everything.

    Example: slotfs leave missions/analyst
    """

    daemon = connect(find_places().home)
    if daemon is None:
        out("Not mounted, so this machine has no copies")
    else:
        out(f"Left {daemon.ask(protocol.Leave(slot))}. `slotfs mount` or an edit of the config joins again.")


def salvage(slot: str = _SLOT, yes: bool = YES, as_json: bool = AS_JSON) -> None:
    """After rows of a remote memory were damaged: delete those for good, and go on with the rest.

    Example: slotfs salvage missions/analyst
    """

    daemon = mounted()
    if not yes:
        lost = daemon.ask(protocol.Salvage(slot, dry_run=True))
        confirm(f"Delete {_losses(lost.nameless, lost.unreadable)}, and trust the rest?", yes=False)
    lost = daemon.ask(protocol.Salvage(slot, dry_run=False))
    if as_json:
        out_json(lost)
    else:
        out(
            f"Deleted {_losses(lost.nameless, lost.unreadable)}. History may have them:"
            f" slotfs log {lost.slot}"
        )


def _losses(nameless: int, unreadable: list[str]) -> str:
    return ", ".join([count(nameless, "row") + " without a readable name", *unreadable])
