"""The control socket, on which the owner's commands speak the protocol."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator

import trio

from backends.store import Store
from fsmount.host.callers import Identifier
from fsmount.host.places import SOCKET_NAME, socket_address
from fsmount.protocol import Audience
from fsmount.routing import Router
from policy.units import MIB

_CREDENTIALS = struct.Struct("iII")
_LONGEST_REQUEST = 16 * MIB


@contextlib.contextmanager
def listening(store: Store) -> Iterator[socket.socket]:
    path = store.state / SOCKET_NAME
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, socket_address(store.home) as address:
        listener.bind(address)
        try:
            os.chmod(path, 0o600)
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            path.unlink(missing_ok=True)


async def serve(
    listener: socket.socket, router: Router[int], identifier: Identifier, stopping: trio.Event
) -> None:
    """The router's handlers are told the id of the process that asks."""

    async def converse(stream: trio.SocketStream) -> None:
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        # Decided once: `slotfs run` connects as the owner, and only then becomes a run.
        role = Audience.OWNER if identifier.identify(pid, uid).is_owner else Audience.READER
        pending = b""
        with contextlib.suppress(trio.BrokenResourceError):
            while len(pending) <= _LONGEST_REQUEST and (chunk := await stream.receive_some()):
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    reply = await router.answer(pid, line, role)
                    # Shielded, so that `unmount` is answered although it stops the daemon.
                    with trio.CancelScope(shield=stopping.is_set()):
                        await stream.send_all(reply)

    await trio.serve_listeners(converse, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])
