"""Finding the slots to serve. MCP clients strip the environment, and with it the name of the user's store."""

import contextlib
import os
import threading

from fsmount.client.launch import ensure_mounted
from fsmount.client.runs import start_run
from fsmount.client.slots import Slots, choose_mission, find_slots
from fsmount.host.control_socket import exchange
from fsmount.host.membership import ancestor_environments, current_run
from fsmount.host.mounts import FILESYSTEM_TYPE, read_mounts, trees_of
from fsmount.host.places import Places, find_places
from fsmount.protocol import Hook, encode_request
from policy.errors import UsageError

_PLACE_VARIABLES = ("SLOTFS_HOME", "SLOTFS_CONFIG", "SLOTFS_MOUNT", "XDG_DATA_HOME", "XDG_CONFIG_HOME")
_REMEDY = 'add "--home", "STORE" to the server\'s arguments; `slotfs status` in a terminal names the store'
_JOINING, _OWN_RUN = threading.Lock(), list[Slots]()


def join_or_start(mission: str | None, name: str | None) -> tuple[Slots, str | None]:
    """The slots of this process's run; if it is in none, it becomes one. And what to tell the user."""
    if current_run():
        if name is not None:
            raise UsageError("This process is in a run already. Drop --id.")
        return find_slots(mission), None
    if not os.environ.get("SLOTFS_HOME"):
        _inherit_places()
    places = find_places()
    notice = None if os.environ.get("SLOTFS_HOME") else _check_default_store(places)
    daemon = ensure_mounted(places).daemon
    return start_run(daemon, choose_mission(daemon, mission, name), name, "slotfs mcp").on_host, notice


def slots_of_conversation(program: str, meta: object) -> Slots:
    """For each call, since a server outlasts a conversation. If no hook reported one, it becomes a run."""
    with _JOINING:
        if isinstance(meta, dict) and (thread := meta.get("threadId")):  # Codex's, whose server is shared.
            with contextlib.suppress(OSError):
                exchange(encode_request(Hook(program, "tool", 0, False, 0, {"session_id": thread})))
        current_run.cache_clear()
        if not (_OWN_RUN or current_run()):
            _OWN_RUN.append(join_or_start(None, None)[0])
        return _OWN_RUN[0] if _OWN_RUN else find_slots(None)


def _inherit_places() -> None:
    """From the client, or what started it, as if nothing had been stripped."""
    for theirs in ancestor_environments():
        if theirs.get("HOME") != os.environ.get("HOME"):
            return  # This process was given a home of its own.
        if named := {name: theirs[name] for name in _PLACE_VARIABLES if os.path.isabs(theirs.get(name, ""))}:
            os.environ.update(named | dict(os.environ))
            return


def _check_default_store(places: Places) -> str | None:
    if trees_of(places.home):
        return None
    mine = f"user_id={os.getuid()}"
    others = [m.point for m in read_mounts() if m.type == FILESYSTEM_TYPE and mine in m.options.split(",")]
    if os.path.exists(places.home):
        if not others:
            return None
        return (
            f"slotfs has started {places.home} beside the store at {others[0]}. To use that one, {_REMEDY}."
        )
    if others:
        raise UsageError(
            f"A store is mounted at {others[0]}, and this server would start a second one in {places.home}."
            f" To say which you mean, {_REMEDY}."
        )
    return f"slotfs has made a new, empty store in {places.home}. If there is one elsewhere, {_REMEDY}."
