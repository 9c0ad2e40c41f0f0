"""Commands for remote memory."""

import getpass
import importlib.util
import os
import sys

from fsmount import protocol
from fsmount.cli.options import AS_JSON, NEEDLESS_YES, YES, argument, option
from fsmount.cli.output import confirm, err, out, out_json
from fsmount.client.connection import Daemon, connect, refuse_in_run
from fsmount.client.launch import mounted
from fsmount.client.projects import current_work_tree
from fsmount.host.places import find_places
from fsmount.protocol import team
from policy.addresses import SHARED, Address, resolve_slot
from policy.errors import SlotfsError, UsageError
from policy.names import MISSION_SLOT, is_within
from policy.remote import INSTALL_REMOTE
from policy.text import count, decode

_SLOT = argument("SLOT", "A remote memory's address.")
_URL = option("--url", "URL", "The database, as postgresql://USER@HOST/NAME.")
_URL_ENV = option("--url-env", "NAME", "The variable that holds the URL, now and at each mount.")
_KEY_FILE = option("--key-file", "FILE", "The key's file. By default one in the config folder.")


def _require_extra() -> None:
    refuse_in_run()
    if not all(map(importlib.util.find_spec, ("psycopg", "nacl"))):
        raise SlotfsError(f"Remote memory needs the extra `remote`. {INSTALL_REMOTE}.")


def _place(**given: str | None) -> team.Place:
    _require_extra()
    settings = {name: value for name, value in given.items() if value}
    if {"url", "url_env"} <= settings.keys() or {"key_file", "key_env"} <= settings.keys():
        raise UsageError("Give the URL in one way only, and the key too.")
    if file := settings.get("key_file"):
        settings["key_file"] = os.path.abspath(os.path.expanduser(file))
    return team.Place(settings, dict(os.environ))


def _carry_out(daemon: Daemon, request: protocol.Request[list[str]]) -> None:
    for line in daemon.ask(request):
        out(line)
    for problem in daemon.ask(protocol.Status()).problems:
        err(f"Warning: {problem}")


def warn_of_unusable(daemon: Daemon, slot: Address | None = None) -> None:
    """For a command that shows what a team has done."""
    for address, reason in daemon.ask(team.ListUnusable(slot=slot)).items():
        err(f"Warning: this may lack recent changes of {address}. {reason}")


def share(
    slot: str | None = argument("[SLOT]", "By default the memory of the current project's mission."),
    url: str | None = _URL,
    url_env: str | None = _URL_ENV,
    key_file: str | None = _KEY_FILE,
    yes: bool = YES,
) -> None:
    """Move a local memory, with its history and proposals, into PostgreSQL, and say how a team joins it.

    Example: slotfs share --url postgresql://me@db.example.com/memory
    """
    place, daemon = _place(url=url, url_env=url_env, key_file=key_file), mounted()
    mission = daemon.ask(protocol.ChooseMission(None, None, os.getcwd()))
    memories = daemon.ask(protocol.ListMemories())
    address = resolve_slot(slot or MISSION_SLOT, memories, None if slot else mission, "memory")
    if address == Address.of(SHARED, "me"):
        confirm(f"{address} is your personal memory. Share it with everyone who has the key?", yes=yes)
    _carry_out(daemon, team.Share(address, place))


def join(
    slot: str = argument("SLOT", "The address that `share` printed."),
    url: str | None = _URL,
    url_env: str | None = _URL_ENV,
    key_file: str | None = _KEY_FILE,
    key_env: str | None = option(
        "--key-env", "NAME", "The variable that holds the key, now and at each mount."
    ),
) -> None:
    """Test a team's memory, and make it the current project's. The key is read from standard input.

    Example: slotfs join missions/analyst --url postgresql://me@db.example.com/memory < team.key
    """
    place, key = _place(url=url, url_env=url_env, key_file=key_file, key_env=key_env), None
    if not (key_env or (key_file and os.path.lexists(place.settings["key_file"]))):
        key = getpass.getpass("The key: ") if sys.stdin.isatty() else decode(sys.stdin.buffer.read(1 << 16))
    tree = current_work_tree()
    folder: str | None = tree.main_top if tree else os.getcwd()
    # The home folder would bring every project with it, and a new key alone may be given anywhere.
    if not (url or url_env) or is_within(os.path.realpath(os.path.expanduser("~")), str(folder)):
        folder = None
    _carry_out(mounted(), team.Join(slot, place, key and key.replace("\0", ""), folder))


def rekey(slot: str = _SLOT, yes: bool = YES) -> None:
    """Seal a remote memory, its history and its proposals under a new key, as when someone leaves the team.

    Example: slotfs rekey missions/analyst
    """
    confirm(f"Every other machine loses {slot} until it has the new key. Go ahead?", yes=yes)
    _carry_out(mounted(), team.Rekey(slot))


def keygen(file: str = argument("FILE", "Where to write it.")) -> None:
    """Write a new key for remote memory, which only you can read.

    Example: slotfs keygen ~/.config/slotfs/team.key
    """

    _require_extra()
    from backends.postgres.keys import write_key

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
