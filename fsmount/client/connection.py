"""Talking to the daemon."""

import json
import socket
from typing import Any

from fsmount.host.membership import current_run
from fsmount.host.places import socket_address
from policy.errors import SlotfsError, UsageError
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
        about = self.ask("hello")
        self.pid: int = about["pid"]
        self.home: str = about["home"]
        self.mountpoint: str = about["mountpoint"]
        self.config: str = about["config"]
        self.allow_other: bool = about["allow_other"]

    def ask(self, request: str, **arguments: object) -> Any:
        try:
            self._connection.sendall(json.dumps([request, arguments]).encode() + b"\n")
            reply = json.loads(self._replies.readline())
        except (OSError, ValueError):
            raise DaemonGone from None
        raise_reported_error(reply)
        return reply["result"]

    def close(self) -> None:
        self._replies.close()
        self._connection.close()


def raise_reported_error(reply: dict[str, Any]) -> None:
    if "error" in reply:
        raise (UsageError if reply["exit_code"] == UsageError.exit_code else SlotfsError)(reply["error"])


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
    """Only for a clear message: the daemon refuses agents itself, and a sandbox hides its socket."""
    if current_run():
        raise SlotfsError(
            "Only the owner may use this command, and not inside a run."
            f" A run has: {', '.join(sorted([*SLOT_COMMANDS, 'context', 'mcp']))}."
        )
