"""Talking to the daemon."""

import socket

from fsmount import protocol
from fsmount.host.membership import current_run
from fsmount.host.places import socket_address
from fsmount.protocol import R
from policy.errors import SlotfsError
from policy.names import SLOT_COMMANDS


class DaemonGone(SlotfsError):
    def __init__(self) -> None:
        super().__init__(
            "The daemon has stopped. Run `slotfs mount`; its log is .slotfs/daemon.log in the store."
        )


class Daemon:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._replies = connection.makefile("rb")
        about = self.ask(protocol.Hello())
        self.pid, self.home, self.mountpoint = about.pid, about.home, about.mountpoint
        self.config, self.allow_other, self._protocol = about.config, about.allow_other, about.protocol

    def ask(self, request: protocol.Request[R]) -> R:
        if not request.is_stable and self._protocol != protocol.VERSION:
            age = "an older" if self._protocol < protocol.VERSION else "a newer"
            raise SlotfsError(f"The daemon, process {self.pid}, is of {age} slotfs. {protocol.UPGRADE}.")
        try:
            self._connection.sendall(protocol.encode_request(request))
            line = self._replies.readline()
        except OSError:
            raise DaemonGone from None
        if not line.endswith(b"\n"):
            raise DaemonGone
        return protocol.decode_reply(request, line)

    def close(self) -> None:
        self._replies.close()
        self._connection.close()


def connect(home: str) -> Daemon | None:
    """None if no daemon serves this store."""
    refuse_in_run()
    connection = socket.socket(socket.AF_UNIX)
    try:
        with socket_address(home) as address:
            connection.connect(address)
        return Daemon(connection)
    except (FileNotFoundError, NotADirectoryError, ConnectionError, DaemonGone):
        connection.close()
        return None
    except PermissionError:
        raise SlotfsError(f"The store {home} belongs to another user. Name your own with --home.") from None


def refuse_in_run() -> None:
    """Raise if this process is in a run. It is only for a clear message: the daemon refuses agents itself."""
    if current_run():
        raise SlotfsError(
            "Only the owner may use this command, and not inside a run."
            f" A run has: {', '.join(sorted([*SLOT_COMMANDS, 'context', 'mcp']))}."
        )
