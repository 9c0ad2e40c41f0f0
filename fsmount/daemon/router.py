"""The one router: from a request's line to its reply's, whichever pipe has brought it."""

import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fsmount import PROTOCOL
from fsmount.cli.requests import Request, from_json, to_json
from fsmount.daemon.call import Call, Door, Origin, WrongDoor
from fsmount.daemon.core import Core
from policy.callers import Caller
from policy.errors import NOT_IN_A_RUN, Refusal, SlotfsError, UsageError
from policy.remote import RemoteError

log = logging.getLogger(__name__)
_Handler = TypeVar("_Handler", bound=Callable[[Call, Any], Awaitable[object]])
_ROUTES: dict[str, tuple[type[Request[Any]], Callable[[Call, Any], Awaitable[object]]]] = {}


def handles(handler: _Handler) -> _Handler:
    """A decorator. The type of the handler's parameter `request` says which requests it gets."""
    kind = handler.__annotations__["request"]
    _ROUTES[kind.__name__.lower()] = kind, handler
    return handler


async def answer(core: Core, caller: Caller, door: Door | None, line: bytes) -> bytes:
    """Never raises, so a request that fails costs only itself."""
    call = None
    try:
        try:
            name, fields, origin = json.loads(line)
            kind, handler = _ROUTES[name]
            request, call = from_json(fields, kind), Call(core, caller, door, from_json(origin, Origin))
        except (ValueError, TypeError, LookupError, RecursionError):
            raise UsageError(
                "The daemon does not know this request. If slotfs has been upgraded, run `slotfs restart`,"
                " and start this program anew."
            ) from None
        if not kind.for_agents:
            require_owner(call)
        elif kind.is_attributed:
            await core.attribute(call)
        return _line(result=await handler(call, request))
    except Exception as error:
        told = explained(error, call)
        via = {"via": [error.slot, error.slot.slot_name]} if isinstance(error, WrongDoor) else {}
        return _line(error=str(told), exit_code=told.exit_code, listing=told.listing, **via)


def _line(**fields: object) -> bytes:
    return json.dumps(to_json({"protocol": PROTOCOL, **fields}), separators=(",", ":")).encode() + b"\n"


def require_owner(call: Call) -> None:
    if call.is_owner:
        return
    if call.caller.run or call.origin.slots:
        raise SlotfsError(NOT_IN_A_RUN)
    raise SlotfsError(
        "Only the owner may do this. A process is not the owner if it belongs to a run, to another user or"
        " to another mount namespace, as Flatpak and Snap programs do. Use a terminal on the host."
    )


def explained(error: Exception, call: Call | None) -> SlotfsError:
    """What the caller is told of any error. One that nobody has foreseen is logged."""
    is_owner = call is not None and call.caller.is_owner
    if isinstance(error, SlotfsError):
        return error
    if isinstance(error, RemoteError) and is_owner:
        return SlotfsError(error.for_owner())
    if isinstance(error, Refusal):
        return SlotfsError(str(error.strerror))
    if isinstance(error, OSError):
        cause = str(error.strerror).rstrip(".")
        return SlotfsError(
            f"The daemon cannot use the store: {cause}. Mend that and try again." if is_owner else f"{cause}."
        )
    if isinstance(error, UnicodeEncodeError):
        return UsageError("A name that was given is not UTF-8. Check it.")
    log.error("a request failed", exc_info=error)
    return SlotfsError("The daemon met a bug. Its log, .slotfs/daemon.log in the store, has more.")
