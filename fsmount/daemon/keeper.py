"""The keeper: it holds the mount's descriptors while daemons come and go, and starts one after a crash.

It runs as a script, and imports nothing of slotfs: it stays small, and outlasts an upgrade. It must never
touch the mount. Its messages, a JSON list each with any descriptors, are therefore fixed across versions.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
from typing import Any

MOST_CRASHES = 5
"""How many daemons in a row may die before they serve steadily."""
_START_SECONDS = 60.0
_LOOK_SECONDS = 0.5


def send(channel: socket.socket, *message: object, fds: tuple[int, ...] | list[int] = ()) -> None:
    socket.send_fds(channel, [json.dumps(message).encode()], fds)


def receive(channel: socket.socket) -> tuple[list[Any], list[int]]:
    """An empty message means that the other end has gone."""
    try:
        data, fds, _, _ = socket.recv_fds(channel, 1 << 16, 8)
    except ConnectionError:
        return [], []
    for fd in fds:
        os.set_inheritable(fd, False)
    return json.loads(data or "[]"), fds


def new_channel() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class Keeper:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._held: list[int] = []
        self._files: dict[int, int] = {}
        """Open files that have no name, by node."""
        self._pid, self._command = 0, list[str]()
        self._successor: tuple[socket.socket, int] | None = None
        self._crashes, self._deadline = 0, float("inf")
        self._is_stopping = self._has_let_go = False

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        while True:
            while self._attend():
                pass
            self._channel.close()
            crash = None if self._successor else [time.time(), self._pid]
            self._crashes += bool(crash)
            if self._has_let_go or (crash and (self._crashes > MOST_CRASHES or self._is_stopping)):
                self._let_go()
                return 0 if self._has_let_go else 1
            self._hand_over(crash)

    def _stop(self, *_: object) -> None:
        self._is_stopping = True
        with contextlib.suppress(OSError):
            send(self._channel, "stop")

    def _attend(self) -> bool:
        """Handle one message. Returns False once the daemon has gone."""
        if not select.select([self._channel], [], [], _LOOK_SECONDS)[0]:
            if time.monotonic() > self._deadline:
                with contextlib.suppress(OSError):
                    os.kill(self._pid, signal.SIGKILL)
            return not self._is_dying()
        message, fds = receive(self._channel)
        match message:
            case ["hold", pid, command]:
                self._pid, self._command, self._held = pid, command, self._held or fds
            case ["steady"]:
                self._crashes, self._deadline = 0, float("inf")
            case ["file", node]:
                if node in self._files:
                    os.close(self._files.pop(node))
                self._files.update((node, fd) for fd in fds)
            case ["successor", pid]:
                self._successor = socket.socket(fileno=fds[0]), pid
            case ["give up"]:
                self._crashes = MOST_CRASHES
            case ["let go"]:
                self._has_let_go = True
                self._let_go()
                with contextlib.suppress(OSError):
                    send(self._channel, "done")
        return bool(message)

    def _is_dying(self) -> bool:
        """A killed daemon keeps its descriptors while one of its threads waits for a request to end."""
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
        with contextlib.suppress(OSError), open(f"/proc/{self._pid}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2].startswith(b"Z")
        return False

    def _let_go(self) -> None:
        for fd in [*self._files.values(), *self._held]:
            os.close(fd)
        self._files, self._held = {}, []

    def _hand_over(self, crash: list[float] | None) -> None:
        self._deadline = time.monotonic() + _START_SECONDS
        if self._successor is None:
            self._channel, theirs = new_channel()
            with theirs, contextlib.suppress(OSError, IndexError):
                as_input = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
                self._pid = os.posix_spawn(self._command[0], self._command, os.environ, file_actions=as_input)
        else:
            (self._channel, self._pid), self._successor = self._successor, None
        self._channel.settimeout(_START_SECONDS)
        with contextlib.suppress(OSError):
            for node, fd in self._files.items():
                send(self._channel, "file", node, fds=[fd])
            send(self._channel, "go", crash, fds=self._held)
            if self._is_stopping:
                self._stop()


if __name__ == "__main__":
    _first = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.exit(Keeper(_first).run())
