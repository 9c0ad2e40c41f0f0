"""A daemon's dealings with its keeper, and with its successor."""

import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import trio

from backends import journal, syscalls
from fsmount.cli.launch import module_command
from fsmount.daemon import keeper
from fsmount.daemon.keeper import new_channel, receive, send
from fsmount.host.places import Places
from policy.errors import SlotfsError

log = logging.getLogger(__name__)

_KEEPER = [sys.executable, "-I", "-S", keeper.__file__]
_TIMEOUT_SECONDS, _START_SECONDS, _STEADY_SECONDS = 2.0, 30.0, 0.1


class MountDescriptors(NamedTuple):
    """The descriptors that make up a mount, in the order in which they are closed."""

    lock: int
    device: int
    journal: int
    listener: int


class Inheritance(NamedTuple):
    held: MountDescriptors
    files: dict[int, int]
    crash: tuple[float, int] | None
    """The crash's time and process id. None after a `restart`."""


def inherit(channel: socket.socket) -> Inheritance:
    """Wait until the keeper hands the mount over."""
    files = {}
    while True:
        match receive(channel):
            case ["file", node], [fd]:
                files[node] = fd
            case ["go", crash], fds:
                return Inheritance(MountDescriptors(*fds), files, crash)
            case [], _:
                raise SlotfsError("The keeper has gone.")


def fork_keeper(*, is_detached: bool) -> socket.socket:
    """This process becomes the keeper, so that it lasts as long as the mount. The call returns in a child."""
    ours, theirs = new_channel()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
    if os.fork():
        os.dup2(theirs.fileno(), 0)
        for fd in (1, 2) if is_detached else (1,):
            os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
        os.execv(_KEEPER[0], _KEEPER)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    theirs.close()
    return ours


class KeeperLink:
    """The daemon's end of the channel. If the keeper is gone or stuck, the daemon still serves."""

    def __init__(
        self, channel: socket.socket, held: MountDescriptors, places: Places, allow_other: bool
    ) -> None:
        self.held, self.places, self.allow_other = held, places, allow_other
        self.mountpoint = places.mountpoint if places.wants_tree else None
        self.has_successor = False
        self._restarting = trio.Lock()
        self._join(channel)

    def _join(self, channel: socket.socket) -> None:
        self._channel = channel
        channel.settimeout(_TIMEOUT_SECONDS)

    def _successor_command(self, python: str, *, is_planned: bool) -> list[str]:
        """It takes over, with a channel as its input. Every later version must understand it."""
        about = json.dumps([self.places, self.allow_other, is_planned, journal.FORMAT])
        return module_command("fsmount.daemon", "--take-over", about, python=python)

    def introduce(self, *, with_descriptors: bool) -> None:
        command = self._successor_command(sys.executable, is_planned=False)
        self._tell("hold", os.getpid(), command, fds=self.held if with_descriptors else ())

    def _tell(self, *message: object, fds: tuple[int, ...] = ()) -> bool:
        try:
            send(self._channel, *message, fds=fds)
        except OSError:
            return False
        return True

    def keep_file(self, node: int, fd: int | None) -> None:
        """Have the keeper hold a node's descriptor; or with None, close it."""
        self._tell("file", node, fds=() if fd is None else (fd,))

    def give_up(self) -> None:
        self._tell("give up")

    def let_go(self) -> None:
        """Returns once the keeper holds nothing."""
        with contextlib.suppress(OSError):
            if self._tell("let go"):
                while receive(self._channel)[0] not in ([], ["done"]):
                    pass

    async def attend(self, stopping: trio.Event, replaced: Callable[[], None]) -> None:
        """Stop when the keeper is told to, and replace one that dies."""
        while True:
            await trio.sleep(_STEADY_SECONDS)
            self._tell("steady")
            await trio.lowlevel.wait_readable(self._channel)
            if receive(self._channel)[0]:
                stopping.set()
                return
            log.info("the keeper has died; starting another")
            self._channel.close()
            ours, theirs = new_channel()
            with theirs:
                await trio.lowlevel.open_process(_KEEPER, stdin=theirs, stdout=subprocess.DEVNULL)
            self._join(ours)
            self.introduce(with_descriptors=True)
            replaced()
            await trio.sleep(1)

    async def line_up_successor(self, python: str) -> None:
        """Returns once it can take over, which it does when this process ends. Raises SlotfsError."""
        async with self._restarting:
            if self.has_successor:
                return
            ours, theirs = new_channel()
            command = self._successor_command(python, is_planned=True)
            with ours, theirs, open(syscalls.memfd_create("complaints"), "w+b") as complaints:
                process = await trio.lowlevel.open_process(
                    command, stdin=theirs, stdout=complaints, stderr=complaints
                )
                theirs.close()
                try:
                    with trio.move_on_after(_START_SECONDS):
                        await trio.lowlevel.wait_readable(ours)
                        if receive(ours)[0] == ["ready"]:
                            self.has_successor = self._tell("successor", process.pid, fds=(ours.fileno(),))
                finally:
                    if not self.has_successor:
                        process.kill()
                if not self.has_successor:
                    await process.wait()
                    said = os.pread(complaints.fileno(), 1 << 16, 0).decode(errors="replace").strip()
                    cause = said.rpartition("\n")[2] or "It did not answer."
                    raise SlotfsError(f"The new daemon cannot start, so the old one serves on. {cause}")
