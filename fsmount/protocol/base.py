"""What a request is, who may make it, and how it travels."""

import json
import os
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args
from urllib.parse import quote_from_bytes, unquote_to_bytes

import msgspec
from msgspec import Meta, Struct

from policy.addresses import Address, split_address
from policy.errors import raise_reported_error
from policy.names import RPC_FILE

UPGRADE = "Run `slotfs restart`; or if that cannot take over, `slotfs unmount` and then `slotfs mount`"
WAITING = "The database cannot be reached, so it waits on this machine, and is sent as soon as it can be."
O_SEARCHING = os.O_DSYNC
"""In a read-only open, where it means nothing else: a search, which does not count as reading the file."""

R = TypeVar("R")
# What a command line or a file name can hold: no NUL, and no surrogate but those that stand for a byte.
Text = Annotated[str, Meta(pattern="\\A[^\\0\\ud800-\\udc7f\\udd00-\\udfff]*\\Z")]
Name = Annotated[str, Meta(pattern=r"\A[a-z0-9-]+\Z")]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Json = dict[str, Any]


class Audience(Enum):
    """Who may make a request. Each may also do what those after it may."""

    OWNER = auto()
    """On the socket."""
    WRITER = auto()
    """Whoever can open a slot's `.slot/rpc` for writing. The slot's rules then apply, as to any change."""
    READER = auto()
    """Whoever can read the slot."""
    STRANGER = auto()
    """On the socket, and not the owner."""


class Request(Struct, Generic[R], forbid_unknown_fields=True):
    """`R` is the type of its reply."""

    audience: ClassVar[Audience] = Audience.OWNER
    is_stable: ClassVar[bool] = False
    """Whether a daemon of any version answers it."""
    is_repeatable: ClassVar[bool] = True
    """Whether it may be sent again if the daemon has ended without a reply."""

    old_name: ClassVar[str] = ""
    """On the wire, if the class has been renamed. A run's MCP server goes on asking after an upgrade."""

    @classmethod
    def wire_name(cls) -> str:
        return cls.old_name or cls.__name__.lower()


# The codec. msgspec checks and converts; `json` writes, since it can carry names that are not UTF-8.


def to_json(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=str, str_keys=True)


def from_json(value: object, kind: Any) -> Any:
    """Raises msgspec.ValidationError."""
    return msgspec.convert(value, kind, dec_hook=_address, str_keys=True)


def _address(kind: type, value: object) -> Address:
    if isinstance(value, str) and (parts := split_address(value)) and not parts[1]:
        return parts[0]
    raise ValueError("not a slot's address")


def to_line(message: object) -> bytes:
    return json.dumps(to_json(message), separators=(",", ":")).encode() + b"\n"


def encode_request(request: Request[Any]) -> bytes:
    return to_line([request.wire_name(), request])


def decode_reply(request: Request[R], line: bytes) -> R:
    """Raises the SlotfsError that it reports, or ValueError if it is no reply."""
    reply = json.loads(line)
    raise_reported_error(reply)
    (kind,) = get_args(vars(type(request))["__orig_bases__"][0])
    result: R = from_json(reply["result"], kind)
    return result


def name_for(request: Request[Any]) -> str:
    """The name in `.slot/` whose content is the reply to a reader's request."""
    return f"{RPC_FILE}?{quote_from_bytes(encode_request(request), safe='[]{}:,')}"


def request_in_name(name: str) -> bytes | None:
    file, is_request, request = name.partition("?")
    return unquote_to_bytes(os.fsencode(request)) if file == RPC_FILE and is_request else None
