"""The daemon's side of the protocol: from a request's line to its reply's."""

import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from backends.locks import Pace
from fsmount.protocol import UPGRADE, Audience, Request, from_json, to_line
from policy.errors import Refusal, SlotfsError, UsageError
from policy.remote import RemoteError

log = logging.getLogger(__name__)

_C = TypeVar("_C")
_Handler = TypeVar("_Handler", bound=Callable[[Any, Any], Awaitable[object]])
_SLICE = 50
_REFUSALS = {
    Audience.OWNER: "Only the owner may do this. A process is not the owner if it belongs to a run, to"
    " another user or to another mount namespace, as Flatpak and Snap programs do."
    " Use a terminal on the host.",
    Audience.WRITER: "This request changes the slot. Write it to .slot/rpc.",
}


class Router(Generic[_C]):
    """`_C` is what a handler is told of who asks."""

    def __init__(self) -> None:
        self._routes: dict[str, tuple[type[Request[Any]], Callable[[_C, Any], Awaitable[object]]]] = {}

    def handles(self, handler: _Handler) -> _Handler:
        """A decorator. The type of the handler's parameter `request` says which requests it gets."""
        kind = handler.__annotations__["request"]
        self._routes[kind.wire_name()] = kind, handler
        return handler

    async def answer(self, asker: _C, line: bytes, role: Audience) -> bytes:
        """Never raises. `role` is the most that the asker has shown itself to be."""
        try:
            request, handler = self._parse(line)
            if role.value > request.audience.value:
                raise SlotfsError(
                    _REFUSALS[Audience.OWNER if role is Audience.STRANGER else request.audience]
                )
            return await _result_line(await handler(asker, request))
        except SlotfsError as error:
            return to_line({"error": str(error), "exit_code": error.exit_code, "listing": error.listing})
        except OSError as error:
            return to_line({"error": _explained(error, role), "exit_code": 1})
        except UnicodeEncodeError:
            return to_line({"error": "A name that was given is not UTF-8. Check it.", "exit_code": 2})
        except Exception:
            log.exception("a request failed")
            message = "The daemon met a bug. Its log, .slotfs/daemon.log in the store, has more."
            return to_line({"error": message, "exit_code": 1})

    def _parse(self, line: bytes) -> tuple[Request[Any], Callable[[_C, Any], Awaitable[object]]]:
        try:
            name, fields = json.loads(line)
            kind, handler = self._routes[name]
            return from_json(fields, kind), handler
        except (ValueError, TypeError, LookupError, RecursionError):
            raise UsageError(
                f"The daemon does not know this request. Has slotfs been upgraded meanwhile? {UPGRADE}."
            ) from None


async def _result_line(result: object) -> bytes:
    """A long list is encoded in slices, since no other thread runs meanwhile."""
    if not isinstance(result, list) or len(result) <= _SLICE:
        return to_line({"result": result})
    pace, slices = Pace(), []
    for start in range(0, len(result), _SLICE):
        slices.append(to_line(result[start : start + _SLICE])[1:-2])
        await pace()
    return b'{"result":[%b]}\n' % b",".join(slices)


def _explained(error: OSError, role: Audience) -> str:
    if isinstance(error, RemoteError) and role is Audience.OWNER:
        return error.for_owner()
    if isinstance(error, Refusal):
        return str(error.strerror)
    if role is not Audience.OWNER:
        return f"{error.strerror}."  # As a file call in the slot would have it.
    return f"The daemon cannot use the store: {error.strerror}. Mend that and try again."
