"""The control socket: one JSON object a line, in each direction, for the owner alone."""

import contextlib
import inspect
import json
import logging
import os
import socket
import struct
from collections.abc import Iterator
from typing import Any

import trio

from fsmount.daemon.history_requests import HistoryRequests
from fsmount.daemon.learning_requests import LearningRequests
from fsmount.daemon.requests import Requests
from fsmount.daemon.service import Service
from fsmount.host.places import SOCKET_NAME, socket_address
from policy.errors import SlotfsError, UsageError
from policy.remote import Trouble
from policy.units import MIB

log = logging.getLogger(__name__)

_CREDENTIALS = struct.Struct("iII")
_NOT_THE_OWNER = (
    "Only the owner may do this. A process is not the owner if it belongs to a run, to another user or to"
    " another mount namespace, as Flatpak and Snap programs do. Use a terminal on the host."
)


@contextlib.contextmanager
def listening(service: Service) -> Iterator[socket.socket]:
    path = service.store.state / SOCKET_NAME
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, socket_address(service.store.home) as address:
        listener.bind(address)
        try:
            os.chmod(path, 0o600)
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            path.unlink(missing_ok=True)


async def serve(service: Service, listener: socket.socket) -> None:
    async def converse(stream: trio.SocketStream) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            await _converse(service, stream)

    await trio.serve_listeners(converse, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])


async def _converse(service: Service, stream: trio.SocketStream) -> None:
    pid, uid, _ = _CREDENTIALS.unpack(
        stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    # Decided once: `slotfs run` connects as the owner, and only then becomes a run.
    is_owner = service.identifier.identify(pid, uid).is_owner
    groups = (
        [group(service, pid) for group in (Requests, HistoryRequests, LearningRequests)] if is_owner else None
    )
    pending = b""
    while len(pending) <= MIB and (chunk := await stream.receive_some()):
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            reply = json.dumps(await _answer(groups, line)).encode() + b"\n"
            # Shielded, so that `unmount` is answered although it stops the daemon.
            with trio.CancelScope(shield=service.stopping.is_set()):
                await stream.send_all(reply)


async def _answer(groups: list[Any] | None, line: bytes) -> dict[str, object]:
    try:
        if groups is None:
            raise SlotfsError(_NOT_THE_OWNER)
        try:
            name, arguments = json.loads(line)
            (method,) = [getattr(group, name) for group in groups if name[0] != "_" and hasattr(group, name)]
            inspect.signature(method).bind(**arguments)
        except (ValueError, TypeError, LookupError, RecursionError):
            raise UsageError(
                "The daemon does not know this request. If slotfs was upgraded, unmount and mount again."
            ) from None
        return {"result": await method(**arguments)}
    except SlotfsError as error:
        return {"error": str(error), "exit_code": error.exit_code}
    except Trouble as trouble:
        return {"error": trouble.for_owner(), "exit_code": 1}
    except OSError as error:
        return {"error": f"The daemon cannot use the store: {error.strerror}.", "exit_code": 1}
    except Exception:
        log.exception("a request failed")
        return {
            "error": "The daemon met a bug. Its log, .slotfs/daemon.log in the store, has more.",
            "exit_code": 1,
        }
