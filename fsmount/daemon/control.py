"""The control socket: one JSON object a line, in each direction, for the owner alone."""

import contextlib
import inspect
import json
import logging
import os
import socket
import struct
from collections.abc import Callable, Iterator
from types import UnionType
from typing import Any, get_args, get_origin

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

REQUEST_GROUPS = (Requests, HistoryRequests, LearningRequests)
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
    groups = [group(service, pid) for group in REQUEST_GROUPS] if is_owner else None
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
            _check_arguments(method, arguments)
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
        return {
            "error": f"The daemon cannot use the store: {error.strerror}. Mend that and try again.",
            "exit_code": 1,
        }
    except Exception:
        log.exception("a request failed")
        return {
            "error": "The daemon met a bug. Its log, .slotfs/daemon.log in the store, has more.",
            "exit_code": 1,
        }


def _check_arguments(method: Callable[..., object], arguments: dict[str, object]) -> None:
    signature = inspect.signature(method)
    for name, value in signature.bind(**arguments).arguments.items():
        if not _fits(value, signature.parameters[name].annotation):
            raise TypeError(name)


def _fits(value: object, kind: Any) -> bool:
    """For the annotations that requests use. Nothing fits that no command line or file name could give."""
    if isinstance(kind, UnionType):
        return any(_fits(value, choice) for choice in get_args(kind))
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_fits(item, *get_args(kind)) for item in value)
    if isinstance(value, str):
        return kind is str and b"\0" not in os.fsencode(value)
    return type(value) is kind and (not isinstance(value, int) or 0 <= value < 1 << 63)
