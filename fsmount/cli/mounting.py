"""Commands for the mount itself."""

import os

from fsmount import protocol
from fsmount.cli.options import (
    AS_JSON,
    NEEDLESS_YES,
    YES,
    argument,
    flag,
)
from fsmount.cli.output import err, out, out_json
from fsmount.cli.progress import sweeping
from fsmount.cli.status import print_status, status_when_stopped
from fsmount.client import launch
from fsmount.client.connection import connect, refuse_in_run
from fsmount.client.launch import as_before_crash, clear_crash, ensure_mounted, serving, stop
from fsmount.host.mounts import other_store_at
from fsmount.host.places import Places, find_places
from fsmount.protocol.team import TakeVariables
from policy.errors import SlotfsError, UsageError
from policy.names import behind_socket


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
    places = find_places().without_tree() if no_fuse else find_places(folder)
    if foreground and serving(places) is None:
        _serve_here(places, allow_other)
        return
    daemon, is_new, starter = ensure_mounted(places, allow_other=allow_other, by_owner=True)
    if is_new:
        _announce(daemon.mountpoint, starter)
        return
    if (folder or no_fuse) and os.path.realpath(places.mountpoint_or_default) != daemon.mountpoint:
        raise SlotfsError(f"This store is already {_state(daemon.mountpoint)}. Run `slotfs unmount` first.")
    if allow_other and not daemon.allow_other:
        raise SlotfsError("This store is already mounted without --allow-other. Run `slotfs unmount` first.")
    if error := daemon.ask(protocol.AdmitConfig()):
        err(f"The last good config is serving. {error}")
    daemon.ask(TakeVariables(dict(os.environ)))
    out(f"Already {_state(daemon.mountpoint)}")


def _serve_here(places: Places, allow_other: bool) -> None:
    from fsmount.daemon.lifecycle import run_daemon

    places, allow_other = as_before_crash(places, allow_other)
    run_daemon(places, _announce, allow_other=allow_other, by_owner=True, is_detached=False)


def _state(mountpoint: str) -> str:
    return "serving without a tree" if behind_socket(mountpoint) else f"mounted at {mountpoint}"


def _announce(mountpoint: str, starter: str | None) -> None:
    if starter:
        out(f"Wrote a starter config to {starter}")
    out("Serving without a tree" if behind_socket(mountpoint) else f"Mounted at {mountpoint}")
    print(end="", flush=True)


def unmount(yes: bool = YES) -> None:
    """Unmount the tree. While a run or a bind is live, this needs --yes.

    Example: slotfs unmount
    """

    places = find_places()
    if daemon := connect(places.home):
        stop(daemon, force=yes)
        out(f"Unmounted {daemon.mountpoint}" if daemon.has_tree else "Stopped")
    elif clear_crash(places.home):
        out("Cleared the mount that a crash had left")
    elif other := other_store_at(places.mountpoint_or_default, places.home):
        raise SlotfsError(other)
    else:
        out("Not mounted")


def restart() -> None:
    """Put the installed version in place of the running daemon. Runs and open files notice only a pause.

    Example: slotfs restart
    """

    daemon, is_new, starter = launch.ensure_mounted(find_places())
    if is_new:
        _announce(daemon.mountpoint, starter)
    else:
        served = daemon.mountpoint if daemon.has_tree else "without a tree"
        out(f"Restarted. Process {launch.restart(daemon).pid} serves {served}")


def status(as_json: bool = AS_JSON) -> None:
    """Show the slots, the runs and the warnings.

    Example: slotfs status --json
    """

    places = find_places()
    daemon = connect(places.home)
    (out_json if as_json else print_status)(
        daemon.ask(protocol.Status()) if daemon else status_when_stopped(places)
    )


def check(as_json: bool = AS_JSON) -> int:
    """Check the config, the store and this machine, and say how to mend each problem.

    Example: slotfs check --config ./squadron-project
    """
    from fsmount.daemon.diagnosis import check_host, check_setup
    from fsmount.programs.setup import check_programs

    refuse_in_run()
    setup = check_setup(find_places())
    findings = [*setup, *check_host(), *check_programs(find_places())]
    failed = [finding for finding in findings if finding.problem and finding.needed]
    if as_json:
        out_json({"ok": not failed, "checks": [finding._asdict() for finding in findings]})
    for finding in () if as_json else findings:
        verdict = "ok" if not finding.problem else "FAIL" if finding.needed else "note"
        out(f"{verdict:4}  {finding.subject}" + (f": {finding.problem}" if finding.problem else ""))
    return (UsageError if failed[0] in setup else SlotfsError).exit_code if failed else 0


def sweep(
    dry_run: bool = flag("--dry-run", "Only say what would be deleted."),
    as_json: bool = AS_JSON,
    yes: bool = NEEDLESS_YES,
) -> None:
    """Delete expired scratchpads and conversations, and unused package caches, now, as the timer would.

    Example: slotfs sweep --dry-run
    """

    places = find_places()
    if (daemon := connect(places.home)) and (onlooker := connect(places.home)):
        with sweeping(lambda: onlooker.ask(protocol.CountSwept())):
            report = daemon.ask(protocol.Sweep(dry_run))
    else:
        from fsmount.runs.sweep import sweep_unmounted

        report = sweep_unmounted(places, sweeping, dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    lines = [f"{verb} scratchpads/{run}" for run in report.deleted]
    lines += [f"{verb} the unused package caches of mission {name}" for name in report.caches]
    lines += [f"{verb} conversations/{page}" for page in report.conversations]
    lines += [f"Spared scratchpads/{run}: in use ({use})" for run, use in report.spared.items()]
    lines += [f"Left scratchpads/{run}: it has no readable record" for run in report.without_record]
    if as_json:
        out_json(report)
    for line in () if as_json else lines or ["Nothing has expired"]:
        out(line)
    if report.errors:
        raise SlotfsError(" ".join(report.errors))
