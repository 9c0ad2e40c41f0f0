"""The socket: one of the router's two pipes. A connection carries one request."""

import contextlib
import os
import socket
import struct
from collections import Counter

import trio

from backends.background import logging_errors
from backends.store import Store
from fsmount.cli.client import LARGEST_REQUEST
from fsmount.daemon import router
from fsmount.daemon.core import Core
from policy.callers import Run
from policy.names import SOCKET_NAME
from policy.units import MIB

_CREDENTIALS = struct.Struct("iII")
_LONGEST_FROM_STRANGER = MIB // 4
_MOST_CONNECTIONS = 512
"""For each run, which may be a server of many conversations. Agents outside any run share it."""


def bind(store: Store) -> int:
    """By way of a descriptor, since a socket's address holds only 107 bytes."""
    path = store.state / SOCKET_NAME
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, store.anchor.folder(store.state.name) as state:
        listener.bind(f"/proc/self/fd/{state}/{SOCKET_NAME}")
        os.chmod(path, 0o600)
        return listener.detach()


def listen(fd: int) -> socket.socket:
    """Each daemon does so anew, since a client learns its id from that."""
    listener = socket.socket(fileno=os.dup(fd))
    listener.listen(socket.SOMAXCONN)
    return listener


async def serve(listener: socket.socket, core: Core) -> None:
    connections = Counter[Run | None]()

    async def converse(stream: trio.SocketStream) -> None:
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        caller = core.identifier.identify(*_CREDENTIALS.unpack(credentials)[:2])
        if not caller.is_owner and connections[caller.run] >= _MOST_CONNECTIONS:
            return
        longest = LARGEST_REQUEST if caller.is_owner or caller.run else _LONGEST_FROM_STRANGER
        line = bytearray()
        connections[caller.run] += not caller.is_owner
        try:
            with contextlib.suppress(trio.BrokenResourceError):
                while (
                    len(line) <= longest
                    and not line.endswith(b"\n")
                    and (data := await stream.receive_some())
                ):
                    line += data
                if line:
                    reply = await router.answer(core, caller, None, bytes(line))
                    # Shielded, so that `unmount` is answered although it stops the daemon.
                    with trio.move_on_after(1, shield=True) if core.stopping.is_set() else trio.CancelScope():
                        await stream.send_all(reply)
        finally:
            connections[caller.run] -= not caller.is_owner
            if not connections[caller.run]:
                del connections[caller.run]

    async def guarded(stream: trio.SocketStream) -> None:
        await logging_errors(converse, stream)  # Or trio would end the server with it.

    await trio.serve_listeners(guarded, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])
