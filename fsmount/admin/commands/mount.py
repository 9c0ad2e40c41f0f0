"""`slotfs mount`."""

import os

from fsmount.cli import launch
from fsmount.cli.options import Command, argument, flag
from fsmount.cli.output import err, out
from fsmount.cli.requests import Remount
from fsmount.host.places import Places, find_places
from policy.errors import SlotfsError, UsageError


@Command("The mount")
def mount(
    folder: str | None = argument("[DIR]", "By default $SLOTFS_MOUNT, else ~/agent-memory."),
    foreground: bool = flag("--foreground", "Stay until it is unmounted."),
    allow_other: bool = flag("--allow-other", "Let other users in, as Docker needs."),
    no_fuse: bool = flag("--no-fuse", "Serve commands, MCP tools and hooks, without a tree."),
) -> None:
    """Mount the tree, and return once it answers.

    Example: slotfs mount ~/agent-memory
    """

    if no_fuse and (folder or allow_other):
        raise UsageError("--no-fuse mounts nothing. Drop DIR and --allow-other.")
    places = find_places(folder)._replace(wants_tree=not no_fuse)
    if foreground and launch.serving(places) is None:
        _serve_here(places, allow_other)
        return
    daemon, is_new, starter = launch.ensure_mounted(places, allow_other=allow_other, by_owner=True)
    if is_new:
        announce(daemon.mountpoint, starter)
        return
    if (folder or no_fuse) and (
        folder and os.path.realpath(places.mountpoint_or_default)
    ) != daemon.mountpoint:
        raise SlotfsError(f"This store is already {_state(daemon.mountpoint)}. Run `slotfs unmount` first.")
    if allow_other and not daemon.allow_other:
        raise SlotfsError("This store is already mounted without --allow-other. Run `slotfs unmount` first.")
    if error := Remount(dict(os.environ)).ask():
        err(f"The last good config is serving. {error}")
    out(f"Already {_state(daemon.mountpoint)}")


def _serve_here(places: Places, allow_other: bool) -> None:
    from fsmount.daemon.lifecycle import run_daemon

    places, allow_other = launch.as_before_crash(places, allow_other)
    run_daemon(places, announce, allow_other=allow_other, by_owner=True, is_detached=False)


def _state(mountpoint: str | None) -> str:
    return f"mounted at {mountpoint}" if mountpoint else "serving without a tree"


def announce(mountpoint: str | None, starter: str | None) -> None:
    if starter:
        out(f"Wrote a starter config to {starter}")
    out(f"Mounted at {mountpoint}" if mountpoint else "Serving without a tree")
    print(end="", flush=True)
