"""The control socket, on which the owner's commands speak the protocol."""

import contextlib
import math
import os
import socket
import struct
from collections.abc import Callable

import trio

from backends.store import Store
from fsmount.daemon import requests  # noqa: F401  (registers the handlers)
from fsmount.daemon.services import ROUTER, Services
from fsmount.host.places import SOCKET_NAME, socket_address
from fsmount.protocol import Audience
from policy.units import MIB

_CREDENTIALS = struct.Struct("iII")
_LONGEST_REQUEST, _LONGEST_REFUSED = 16 * MIB, MIB // 4
_MOST_STRANGERS = 32


def bind(store: Store) -> int:
    path = store.state / SOCKET_NAME
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, socket_address(store.home) as address:
        listener.bind(address)
        os.chmod(path, 0o600)
        return listener.detach()


def listen(fd: int) -> socket.socket:
    """Each daemon does so anew, since a client learns its id from that."""
    listener = socket.socket(fileno=os.dup(fd))
    listener.listen(socket.SOMAXCONN)
    return listener


async def serve(listener: socket.socket, daemon: Services, is_owner: Callable[[int, int], bool]) -> None:
    """`is_owner` gets the id of the process that asks, and its user."""
    strangers, stopping = 0, daemon.stopping

    async def converse(stream: trio.SocketStream) -> None:
        nonlocal strangers
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        if is_owner(pid, uid):
            await answer(stream, pid, Audience.OWNER, _LONGEST_REQUEST)
        elif strangers < _MOST_STRANGERS:  # They get only refusals.
            strangers += 1
            await answer(stream, 0, Audience.STRANGER, _LONGEST_REFUSED)
            strangers -= 1

    async def answer(stream: trio.SocketStream, pid: int, role: Audience, longest: int) -> None:
        pending = b""
        with contextlib.suppress(trio.BrokenResourceError):
            while len(pending) <= longest and (chunk := await stream.receive_some()):
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    reply = await ROUTER.answer(daemon._replace(sender=pid), line, role)
                    # Shielded, so that `unmount` is answered although it stops the daemon.
                    with trio.move_on_after(1 if stopping.is_set() else math.inf) as scope:
                        scope.shield = stopping.is_set()
                        await stream.send_all(reply)

    await trio.serve_listeners(converse, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])
