"""Running a command to its end: signals, the terminal, and whatever it leaves behind."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fsmount.sandbox.hardening import prctl

_FROM_TERMINAL = {signal.SIGINT, signal.SIGQUIT}
_FOR_GROUP = {*_FROM_TERMINAL, signal.SIGHUP}
_SI_KERNEL, _PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 0x80, 1, 36
_ATTEND_SECONDS = 0.05


class Exchange(NamedTuple):
    """The input and output of a command that is given one prompt, and does not use ours."""

    stdin: int
    stdout: int
    attend: Callable[[], None]
    """Called often while the command runs. Whatever it raises ends the command."""


def relayed_signals() -> set[signal.Signals]:
    """The signals to pass on to the command: not those that we were started ignoring, as under nohup."""
    wanted = (*_FOR_GROUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
    return {number for number in wanted if signal.getsignal(number) is not signal.SIG_IGN}


def supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    wrappers: int = 0,
    prepare: Callable[[], None] = lambda: None,
    pass_fds: Sequence[int] = (),
    exchange: Exchange | None = None,
) -> int:
    """Returns the exit status, as a shell gives it. `wrappers` processes stand between us and the real
    command. They start with the relayed signals blocked, so that only the command decides what those do;
    one that comes while it starts is kept for it."""
    relayed = relayed_signals()

    def in_child() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in relayed:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, {*mask, *relayed} if wrappers else mask)
        prepare()

    prctl(_PR_SET_CHILD_SUBREAPER, 1)  # So that a process that detaches still descends from the run.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*relayed, signal.SIGCHLD, signal.SIGTTOU})
    with _terminal() as shares_terminal:
        child = subprocess.Popen(
            command,
            env=environment,
            stdin=exchange and exchange.stdin,
            stdout=exchange and exchange.stdout,
            preexec_fn=in_child,
            pass_fds=pass_fds,
            start_new_session=not shares_terminal,
        )
        try:
            while (status := _reap(child.pid)) is None:
                number, origin, *_ = _next_signal({*relayed, signal.SIGCHLD}, exchange)
                was_typed = shares_terminal and number in _FROM_TERMINAL and origin == _SI_KERNEL
                if number != signal.SIGCHLD and not was_typed and not _relay(child.pid, wrappers, number):
                    return 128 + number
        finally:
            child.returncode = 0  # Reaped here, not by Popen.
            _end_descendants()
    return 128 - status if status < 0 else status


def _next_signal(wanted: set[signal.Signals], exchange: Exchange | None) -> signal.struct_siginfo:
    while exchange is not None:
        exchange.attend()
        if received := signal.sigtimedwait(wanted, _ATTEND_SECONDS):
            return received
    return signal.sigwaitinfo(wanted)


@contextlib.contextmanager
def _terminal() -> Iterator[bool]:
    """Yields whether we have a terminal. Takes it back at the end: a sandboxed shell cannot return it."""
    try:
        terminal = os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        yield False
        return
    ours = os.tcgetpgrp(terminal) == os.getpgrp()
    try:
        yield True
    finally:
        with contextlib.suppress(OSError):  # The terminal has hung up.
            if ours and not _group_exists(os.tcgetpgrp(terminal)):
                os.tcsetpgrp(terminal, os.getpgrp())
        os.close(terminal)


def _group_exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


def _reap(child: int) -> int | None:
    """Collects every process that has ended. Returns `child`'s exit code if it is one of them."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _relay(child: int, wrappers: int, number: int) -> bool:
    """Send the signal to the command below the `wrappers`. False if the command has not started yet."""
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        command = psutil.Process(child)
        for _ in range(wrappers):
            below = command.children()
            if not below:
                return False
            command = min(below, key=lambda process: (process.create_time(), process.pid))
        # As a terminal would: to the command's whole group, which may also be ours.
        group = os.getpgid(command.pid)
        for process in [command, *(command.children(recursive=True) if number in _FOR_GROUP else ())]:
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getpgid(process.pid) == group:
                    process.send_signal(number)
    return True


def _end_descendants() -> None:
    """Kill our children until there are none. We adopt orphans, so that ends every descendant."""
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for pid in _children():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        signal.sigtimedwait({signal.SIGCHLD}, 0.05)


def _children() -> list[int]:
    try:
        with open(f"/proc/self/task/{os.getpid()}/children") as listing:
            return [int(pid) for pid in listing.read().split()]
    except FileNotFoundError:  # Some kernels lack that file; psutil does without, but is slow to import.
        import psutil

        return [child.pid for child in psutil.Process().children()]
