"""`slotfs join`."""

import os

import trio

from fsmount.cli.options import Command, argument, option
from fsmount.daemon.call import Call
from fsmount.host.worktrees import project_work_tree
from fsmount.sharing import joining
from fsmount.sharing.commands._places import KEY_FILE, URL, URL_ENV, place_of, report
from policy.names import is_within
from policy.text import decode


@Command("Remote memory")
async def join(
    call: Call,
    slot: str = argument("SLOT", "The address that `share` printed."),
    url: str | None = URL,
    url_env: str | None = URL_ENV,
    key_file: str | None = KEY_FILE,
    key_env: str | None = option(
        "--key-env", "NAME", "The variable that holds the key, now and at each mount."
    ),
) -> None:
    """Test a team's memory, and make it the current project's. The key is read from standard input.

    Example: slotfs join missions/analyst --url postgresql://me@db.example.com/memory < team.key
    """
    place, key = place_of(call, url=url, url_env=url_env, key_file=key_file, key_env=key_env), None
    if not (key_env or (key_file and await trio.Path(place.settings["key_file"]).exists())):
        key = decode(call.input(1 << 16, "The key: ")).replace("\0", "")
    tree = await trio.to_thread.run_sync(project_work_tree, call.folder)
    folder: str | None = tree.main_top if tree else call.folder
    # The home folder would bring every project with it, and a new key alone may be given anywhere.
    if not (url or url_env) or is_within(os.path.realpath(os.path.expanduser("~")), str(folder)):
        folder = None
    await report(call, await joining.join(call.core, slot, place, key, folder))
