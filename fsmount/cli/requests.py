"""The requests that the commands which run in the client make of the daemon, with their types."""

from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from fsmount.cli import client
from policy.addresses import Address, split_address

R = TypeVar("R")
# What a command line or a file name can hold: no NUL, and no surrogate but those that stand for a byte.
Text = Annotated[str, Meta(pattern="\\A[^\\0\\ud800-\\udc7f\\udd00-\\udfff]*\\Z")]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Json = dict[str, Any]


class Request(Struct, Generic[R], forbid_unknown_fields=True):
    """`R` is the type of its reply. It travels under its class's name, in lower case."""

    for_agents: ClassVar[bool] = False
    """If not, only the owner may make it, and the `slotfs` that has started a run."""
    is_attributed: ClassVar[bool] = True
    """Whether it waits until it is known whose conversation has sent it."""

    def ask(self, home: str | None = None) -> R:
        """Raises the SlotfsError that the daemon reports."""
        (kind,) = get_args(vars(type(self))["__orig_bases__"][0])
        result: R = from_json(client.ask(type(self).__name__.lower(), to_json(self), home=home), kind)
        return result


# msgspec checks and converts. `json` writes, since it can carry names that are not UTF-8.


def to_json(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=str, str_keys=True)


def from_json(value: object, kind: Any) -> Any:
    """Raises msgspec.ValidationError."""
    return msgspec.convert(value, kind, dec_hook=_address, str_keys=True)


def _address(kind: type, value: object) -> Address:
    if isinstance(value, str) and (parts := split_address(value)) and not parts[1]:
        return parts[0]
    raise ValueError("not a slot's address")


class Daemon(Struct):
    """What a daemon says of itself."""

    pid: int
    home: str
    mountpoint: str | None
    """None if it serves without a tree."""
    config: str
    allow_other: bool


class Hello(Request[Daemon]):
    for_agents, is_attributed = True, False


class IsInRun(Request[bool]):
    for_agents, is_attributed = True, False


class Unmount(Request[None]):
    force: bool


class Restart(Request[None]):
    """Hand the mount to the slotfs that this Python has."""

    python: Text
    pid: int
    """Of the daemon that is meant. Its successor may be asked too, and has nothing to do."""


class Remount(Request[str | None]):
    """Admit the config files that wait, and retry what has failed. The reply is the config's error."""

    variables: dict[str, Text]
    """The sender's, which may hold a database's address, key and password."""
