"""Starting a command inside bubblewrap."""

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence

from backends import syscalls
from backends.anchor import closing, write_all
from fsmount.cli.client import SANDBOX_TOP
from fsmount.sandbox import hardening
from fsmount.sandbox.started_run import Bind, StartedRun
from fsmount.sandbox.supervise import Exchange, relayed_signals, supervise
from policy.errors import SlotfsError
from policy.names import CONTROL_FOLDER, RECORD_FILE, SANDBOX_SLOTS, SCRATCH_SLOT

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


class NotStarted(SlotfsError):
    """The command has not run at all."""


def find_bubblewrap() -> str:
    if found := shutil.which("bwrap"):
        return found
    raise _cannot_start()


def bind_arguments(binds: Sequence[Bind]) -> list[str]:
    arguments = []
    for bind in binds:
        arguments += [
            "--ro-bind" if bind.read_only else "--bind",
            bind.source,
            f"{SANDBOX_SLOTS}/{bind.name}",
        ]
    return arguments


def door_arguments(run: StartedRun) -> list[str]:
    """The bind by which `slotfs` reaches the daemon, also if none of the run's slots is a way there."""
    return ["--bind", f"{run.mountpoint}/{CONTROL_FOLDER}", f"{SANDBOX_TOP}/{CONTROL_FOLDER}"]


def slot_arguments(run: StartedRun, direct_from: str | None) -> list[str]:
    """Binds of the run's slots. `direct_from` is the store, if the scratchpad is to bypass the mount."""
    if direct_from is None or not run.has_scratchpad:
        return bind_arguments(run.binds())
    direct = Bind(SCRATCH_SLOT, f"{direct_from}/{run.slots[SCRATCH_SLOT]}")
    mask = Bind(f"{SCRATCH_SLOT}/{RECORD_FILE}", os.devnull, read_only=True)
    return bind_arguments([*(direct if bind.name == SCRATCH_SLOT else bind for bind in run.binds()), mask])


def run_sandboxed(
    mounts: Sequence[str],
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    copies: Mapping[str, bytes],
    network: bool,
    exchange: Exchange | None = None,
) -> int:
    """Returns the exit status. The command sees `copies` in place of the host's files at those paths."""
    arguments = [find_bubblewrap(), *_ISOLATION, *([] if network else ["--unshare-net"]), *mounts]
    with contextlib.ExitStack() as stack:
        inherited: list[int] = []

        def memory_file(content: bytes) -> int:
            inherited.append(stack.enter_context(closing(syscalls.memfd_create("slotfs"))))
            write_all(inherited[-1], content, 0)
            return inherited[-1]

        for path, content in copies.items():
            arguments += ["--perms", "0644", "--ro-bind-data", str(memory_file(content)), path]
        arguments += ["--remount-ro", "/", "--chdir", os.getcwd()]
        seccomp, report = hardening.terminal_filter(), memory_file(b"")
        arguments += ["--seccomp", str(memory_file(seccomp))] if seccomp else ["--new-session"]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        status = supervise(
            [*arguments, "--json-status-fd", str(report), "--", *_starter(), *command],
            environment,
            wrappers=_WRAPPERS,
            prepare=hardening.shut_out_abstract_sockets,
            exchange=exchange,
            pass_fds=inherited,
        )
        # bubblewrap reports an exit code only for a command that it got as far as starting.
        if status < 128 and b'"exit-code"' not in os.pread(report, 1 << 16, 0):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)  # Or another attempt's command inherits ours.
            raise _cannot_start()
    return status


def _starter() -> list[str]:
    """The command line of starter.py, by real paths: a sandbox may lack the links that lead to it."""
    python, script = map(os.path.realpath, (sys.executable, f"{os.path.dirname(__file__)}/starter.py"))
    return [python, "-I", "-S", "-X", "utf8", script, " ".join(str(n.value) for n in relayed_signals())]


def _cannot_start() -> NotStarted:
    from fsmount.host.checks import bubblewrap

    problem = bubblewrap().problem or "The sandbox could not be set up, for the reason that bwrap gives above"
    return NotStarted(f"{problem}. The command was not run.")
