"""The control socket, on which the owner's commands speak the protocol."""

import contextlib
import math
import os
import socket
import struct
from collections.abc import Callable

import msgspec
import trio

from backends.store import Store
from fsmount.daemon import requests  # noqa: F401  (registers the handlers)
from fsmount.daemon.services import ROUTER, Services
from fsmount.host.places import socket_address
from fsmount.protocol import Audience
from fsmount.runs.live import links_folder
from policy.callers import Caller
from policy.names import SOCKET_NAME
from policy.units import MIB

_CREDENTIALS = struct.Struct("iII")
_LONGEST_REQUEST, _LONGEST_REFUSED = 33 * MIB, MIB // 4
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


async def serve(listener: socket.socket, daemon: Services, identify: Callable[[int, int], Caller]) -> None:
    """`identify` gets the id of the process that asks, and its user."""
    strangers, stopping = 0, daemon.stopping

    async def converse(stream: trio.SocketStream) -> None:
        nonlocal strangers
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        caller = identify(pid, uid)
        # The command that has started a run stays the owner's, also when it comes back after a restart.
        if caller.is_owner or daemon.runs.acting_as(pid):
            await answer(stream, daemon._replace(sender=pid, caller=caller), Audience.OWNER, _LONGEST_REQUEST)
        elif strangers < _MOST_STRANGERS:
            strangers += 1
            slots = (
                links_folder(daemon.store, str(caller.run))
                if daemon.runs.is_conversation(caller.run)
                else None
            )
            about = msgspec.structs.replace(daemon.about, slots=slots)
            longest = _LONGEST_REQUEST if slots and not daemon.has_tree else _LONGEST_REFUSED
            await answer(stream, daemon._replace(about=about, caller=caller), Audience.STRANGER, longest)
            strangers -= 1

    async def answer(stream: trio.SocketStream, asker: Services, role: Audience, longest: int) -> None:
        pending = bytearray()
        with contextlib.suppress(trio.BrokenResourceError):
            while len(pending) <= longest and (chunk := await stream.receive_some()):
                pending += chunk
                *lines, pending = pending.split(b"\n") if b"\n" in chunk else [pending]
                for line in lines:
                    reply = await ROUTER.answer(asker, bytes(line), role)
                    # Shielded, so that `unmount` is answered although it stops the daemon.
                    with trio.move_on_after(1 if stopping.is_set() else math.inf) as scope:
                        scope.shield = stopping.is_set()
                        await stream.send_all(reply)

    await trio.serve_listeners(converse, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])
