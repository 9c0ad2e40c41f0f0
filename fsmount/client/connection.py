"""Talking to the daemon."""

import contextlib
import select
import socket
from typing import Any

from fsmount import PROTOCOL, protocol
from fsmount.host.membership import current_run
from fsmount.host.places import slot_folder, socket_address
from fsmount.protocol import UPGRADE, R, Request, encode_request
from policy.errors import SlotfsError
from policy.names import SLOT_COMMANDS, behind_socket

_ATTEMPTS = 3


class DaemonGone(SlotfsError):
    def __init__(self) -> None:
        super().__init__(
            "The daemon has stopped. Run `slotfs mount`; its log is .slotfs/daemon.log in the store."
        )


class Daemon:
    """Whichever serves the store: after a restart or a crash, it is the next one."""

    def __init__(self, home: str) -> None:
        """Raises DaemonGone if there is none."""
        self._home = home
        self._connect()

    def _connect(self) -> None:
        for _ in range(_ATTEMPTS):
            self._connection = socket.socket(socket.AF_UNIX)
            self._replies = self._connection.makefile("rb")
            try:
                with socket_address(self._home) as address:
                    self._connection.connect(address)
            except (FileNotFoundError, NotADirectoryError, ConnectionError):
                break
            except PermissionError:
                raise SlotfsError(
                    f"The store {self._home} belongs to another user. Name your own with --home."
                ) from None
            if line := self._exchange(protocol.Hello()):
                about = protocol.decode_reply(protocol.Hello(), line)
                self.pid, self.home, self.mountpoint = about.pid, about.home, about.mountpoint
                self.config, self.allow_other, self.speaks = about.config, about.allow_other, about.protocol
                return
            self.close()
        self.close()
        raise DaemonGone

    def _exchange(self, request: Request[Any]) -> bytes | None:
        with contextlib.suppress(OSError):
            self._connection.sendall(encode_request(request))
            line = self._replies.readline()
            return line if line.endswith(b"\n") else None
        return None

    def ask(self, request: Request[R]) -> R:
        for attempt in range(_ATTEMPTS if request.is_repeatable else 1):
            if attempt or self._has_hung_up():
                self.close()
                self._connect()
            if not request.is_stable and self.speaks != PROTOCOL:
                age = "an older" if self.speaks < PROTOCOL else "a newer"
                raise SlotfsError(f"The daemon, process {self.pid}, is of {age} slotfs. {UPGRADE}.")
            if line := self._exchange(request):
                return protocol.decode_reply(request, line)
        raise DaemonGone

    @property
    def has_tree(self) -> bool:
        return not behind_socket(self.mountpoint)

    def require_tree(self) -> None:
        if not self.has_tree:
            raise SlotfsError(
                "This needs the tree, and slotfs is serving without FUSE. Start the program yourself, with"
                " `slotfs setup` or `slotfs mcp`; or where there is a /dev/fuse, unmount and mount."
            )

    def folder_of(self, address: str) -> str:
        return slot_folder(self.mountpoint, address)

    def _has_hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        return bool(poller.poll(0))

    def close(self) -> None:
        self._replies.close()
        self._connection.close()


def connect(home: str) -> Daemon | None:
    """None if no daemon serves this store."""
    refuse_in_run()
    try:
        return Daemon(home)
    except DaemonGone:
        return None


def refuse_in_run() -> None:
    """Raise if this process is in a run. It is only for a clear message: the daemon refuses agents itself."""
    if current_run():
        raise SlotfsError(
            "Only the owner may use this command, and not inside a run."
            f" A run has: {', '.join(sorted([*SLOT_COMMANDS, 'context', 'mcp']))}."
        )
