"""Finding the run to serve. MCP clients strip the environment, and with it the name of the user's store."""

import os

from fsmount.cli import client
from fsmount.host.ancestors import ancestor_environments, rejoin_run
from fsmount.host.home import store_path
from fsmount.host.mounts import FILESYSTEM_TYPE, read_mounts, trees_of
from policy.errors import UsageError

_PLACE_VARIABLES = ("SLOTFS_HOME", "SLOTFS_CONFIG", "SLOTFS_MOUNT", "XDG_DATA_HOME", "XDG_CONFIG_HOME")
_REMEDY = 'add "--home", "STORE" to the server\'s arguments; `slotfs status` in a terminal names the store'


def join_or_start(
    mission: str | None, name: str | None, *, follows_hooks: bool = False, conversation: object = None
) -> str | None:
    """If this process is in no run, it becomes one. Returns what to tell the user."""
    if not (client.slots_folder() or rejoin_run() or os.environ.get("SLOTFS_HOME")):
        _inherit_places()
    is_named = client.slots_folder() or os.environ.get("SLOTFS_HOME")
    notice = None if is_named else _check_default_store(store_path())
    request = {"mission": mission, "name": name, "follows_hooks": follows_hooks}
    try:
        client.ask("joinrun", request, conversation=conversation)
    except client.NoDaemon:
        from fsmount.cli.launch import mounted

        mounted()
        client.ask("joinrun", request, conversation=conversation)
    return notice


def has_context_already() -> bool:
    """Whether this process serves a program that has got the context from `slotfs agent`."""
    return any(one.get("SLOTFS_AGENT") for one in (os.environ, *ancestor_environments()))


def _inherit_places() -> None:
    """From the client, or what started it, as if nothing had been stripped."""
    for theirs in ancestor_environments():
        if theirs.get("HOME") != os.environ.get("HOME"):
            return  # This process was given a home of its own.
        if named := {name: theirs[name] for name in _PLACE_VARIABLES if os.path.isabs(theirs.get(name, ""))}:
            os.environ.update(named | dict(os.environ))
            return


def _check_default_store(home: str) -> str | None:
    if trees_of(home):
        return None
    mine = f"user_id={os.getuid()}"
    others = [m.point for m in read_mounts() if m.type == FILESYSTEM_TYPE and mine in m.options.split(",")]
    if os.path.exists(home):
        if not others:
            return None
        return f"slotfs has started {home} beside the store at {others[0]}. To use that one, {_REMEDY}."
    if others:
        raise UsageError(
            f"A store is mounted at {others[0]}, and this server would start a second one in {home}."
            f" To say which you mean, {_REMEDY}."
        )
    return f"slotfs has made a new, empty store in {home}. If there is one elsewhere, {_REMEDY}."
