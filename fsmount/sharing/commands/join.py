"""`slotfs join`."""

import trio

from fsmount.cli.options import YES, Command, argument, flag, option
from fsmount.daemon.call import Call
from fsmount.host.paths import holds_home
from fsmount.host.worktrees import project_work_tree
from fsmount.sharing import joining
from fsmount.sharing.commands import _git
from fsmount.sharing.commands._places import KEY_FILE, URL, URL_ENV, place_of, report
from policy.errors import UsageError
from policy.text import decode


@Command("Remote memory")
async def join(
    call: Call,
    slot: str | None = argument(
        "[SLOT]", "The address that `share` printed. With --git, by default this project's."
    ),
    git: str | None = _git.GIT,
    everything: bool = _git.ALL,
    proposals: bool = flag(
        "--proposals", "With --git: send proposals to the team's inbox, as a CI job does."
    ),
    url: str | None = URL,
    url_env: str | None = URL_ENV,
    key_file: str | None = KEY_FILE,
    key_env: str | None = option(
        "--key-env", "NAME", "The variable that holds the key, now and at each mount."
    ),
    yes: bool = YES,
) -> None:
    """Make a shared memory the current project's. A database's key is read from standard input.

    Example: slotfs join --git origin
    """
    _git.refuse_mixed(git, everything, slot, url, url_env, key_file, key_env)
    asks = not (yes or call.is_confirmed)
    if git is not None and everything:
        return await _git.link_all(call, git, is_sharing=False, with_history=False, asks=asks)
    if git is not None:
        is_job = call.environment().get("CI", "").lower() not in ("", "0", "false")
        return await _git.join(
            call, slot, git, sends_proposals=proposals or is_job or not call.core.mountpoint, asks=asks
        )
    if slot is None:
        raise UsageError("Give --git REMOTE, or the address that `slotfs share` printed.")
    place, key = place_of(call, url=url, url_env=url_env, key_file=key_file, key_env=key_env), None
    if not (key_env or (key_file and await trio.Path(place.settings["key_file"]).exists())):
        key = decode(call.input(1 << 16, "The key: ")).replace("\0", "")
    tree = await trio.to_thread.run_sync(project_work_tree, call.folder)
    folder: str | None = tree.main_top if tree else call.folder
    # The home folder would bring every project with it, and a new key alone may be given anywhere.
    if not (url or url_env) or holds_home(str(folder)):
        folder = None
    return await report(call, await joining.join(call.core, slot, place, key, folder))
