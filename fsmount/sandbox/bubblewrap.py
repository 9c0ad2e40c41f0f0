"""A run inside bubblewrap."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Mapping, Sequence

from backends.anchor import closing
from fsmount.client.connection import Daemon
from fsmount.client.runs import Bind, StartedRun
from fsmount.host.mounts import read_mounts, source_name
from fsmount.host.surroundings import Surroundings
from fsmount.sandbox import hardening
from fsmount.sandbox.supervise import Exchange, relayed_signals, supervise
from fsmount.sandbox.view import Secrets, View
from policy.errors import SlotfsError
from policy.names import RECORD_FILE, SANDBOX_SLOTS, SCRATCH_SLOT

_ISOLATION = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-cgroup-try",
    "--cap-drop",
    "ALL",
    "--die-with-parent",
]
# bubblewrap itself, and its init inside the sandbox.
_WRAPPERS = 2


def find_bubblewrap() -> str:
    if found := shutil.which("bwrap"):
        return found
    raise _cannot_start()


def plan_view(view: View, daemon: Daemon, around: Surroundings, home_as_named: str) -> View:
    source = source_name(daemon.home)
    mounts = [mount.point for mount in read_mounts() if mount.source == source]
    view.keep_readable([*_installation(), "/etc/resolv.conf"])
    for repo, folders in around.repositories:
        view.guard_repository(repo, folders)
    view.hide(
        Secrets(
            [daemon.home, *mounts, *around.folders],
            daemon.config,
            around.config_files,
            around.config_texts,
            around.credentials,
            [home_as_named, daemon.config],
        )
    )
    view.hide_sockets(_listening_sockets())
    return view


def _installation() -> list[str]:
    packages = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    return [
        sys.prefix,
        sys.base_prefix,
        *(f"{packages}/{name}" for name in ("fsmount", "backends", "policy")),
    ]


def _listening_sockets() -> list[str]:
    with open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}
    sockets = []
    for name in names:
        with contextlib.suppress(OSError):
            if (
                name.startswith("/")
                and not name.startswith("/proc/")
                and stat.S_ISSOCK(os.stat(name).st_mode)
            ):
                sockets.append(os.path.realpath(name))
    return sockets


def bind_arguments(binds: Sequence[Bind]) -> list[str]:
    return [
        word
        for bind in binds
        for word in ("--ro-bind" if bind.read_only else "--bind", bind.source, f"{SANDBOX_SLOTS}/{bind.name}")
    ]


def slot_arguments(run: StartedRun, direct_from: str | None) -> list[str]:
    """`direct_from` is the store, if the scratchpad is to be bound from there."""
    if direct_from is None or not run.has_scratchpad:
        return bind_arguments(run.binds())
    direct = Bind(SCRATCH_SLOT, f"{direct_from}/{run.slots[SCRATCH_SLOT]}")
    mask = Bind(f"{SCRATCH_SLOT}/{RECORD_FILE}", os.devnull, read_only=True)
    return bind_arguments([*(direct if bind.name == SCRATCH_SLOT else bind for bind in run.binds()), mask])


def run_sandboxed(
    program: str,
    mounts: Sequence[str],
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    network: bool,
    exchange: Exchange | None = None,
) -> int:
    arguments = [program, *_ISOLATION, *([] if network else ["--unshare-net"]), *mounts]
    arguments += ["--remount-ro", "/", "--chdir", os.getcwd()]
    with _memory_file() as report, _memory_file() as seccomp:
        if terminal_filter := hardening.terminal_filter():
            os.pwrite(seccomp, terminal_filter, 0)
        arguments += ["--seccomp", str(seccomp)] if terminal_filter else ["--new-session"]
        status = supervise(
            [*arguments, "--json-status-fd", str(report), "--", *_with_default_signals(command)],
            environment,
            wrappers=_WRAPPERS,
            prepare=hardening.shut_out_abstract_sockets,
            exchange=exchange,
            pass_fds=[report, seccomp] if terminal_filter else [report],
        )
        # bubblewrap reports an exit code only for a command that it got as far as starting.
        if status < 128 and b'"exit-code"' not in os.pread(report, 1 << 16, 0):
            raise _cannot_start()
    return status


def _with_default_signals(command: Sequence[str]) -> list[str]:
    names = ",".join(number.name for number in sorted(relayed_signals()))
    # env would take a program with `=` in its name for a variable.
    plain = ["sh", "-c", 'exec "$@"', "sh"] if "=" in command[0] else []
    return ["/usr/bin/env", *([f"--default-signal={names}"] if names else []), "--", *plain, *command]


def _memory_file() -> contextlib.AbstractContextManager[int]:
    return closing(os.memfd_create("slotfs"))


def _cannot_start() -> SlotfsError:
    from fsmount.host.checks import bubblewrap

    problem = bubblewrap().problem or "The sandbox could not be set up, for the reason that bwrap gives above"
    return SlotfsError(f"{problem}. The command was not run.")
