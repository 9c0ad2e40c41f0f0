"""Sending one request to the daemon, on its socket or through the tree. It imports next to nothing.

A request is one line of JSON, `[name, fields, origin]`. The reply has a `result` or an `error`. With an
error it may name a slot, `via`, through whose `.slot/rpc` the request has to come.
"""

import _json
import _socket
import errno
import os

from fsmount import PROTOCOL
from fsmount.host.home import store_path
from policy.errors import SlotfsError, UsageError, raise_reported_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SANDBOX_TOP = "/run/slotfs"
"""Where our own sandbox has the tree's `.slot/`."""
LARGEST_REQUEST = 64 << 20
_ATTEMPTS = 3
_DIGITS_IN_A_NAME = 1000  # FUSE allows 1,024 bytes.


class NoDaemon(SlotfsError):
    def __init__(self) -> None:
        super().__init__(
            "The daemon has stopped. Run `slotfs mount`; its log is .slotfs/daemon.log in the store."
        )


class OtherRelease(SlotfsError):
    def __init__(self) -> None:
        super().__init__(
            "The daemon that is running is of another release of slotfs. Once its runs have ended, run"
            " `slotfs unmount --yes` and then `slotfs mount`."
        )


class _ScannerOptions:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


# These two are the C half of `json`. Its Python half imports `re`, which takes longer than most commands.
def from_json(text: str) -> "Any":
    return _json.make_scanner(_ScannerOptions)(text, 0)[0]  # type: ignore[arg-type]


def to_json(value: object) -> str:
    encode = _json.make_encoder(None, str, _json.encode_basestring, None, ":", ",", False, False, True)
    return "".join(encode(value, 0))


def as_text(data: bytes) -> str:
    """Any bytes, as they travel. A surrogate stands for a byte that is not UTF-8."""
    return data.decode(errors="surrogateescape")


def slots_folder() -> str | None:
    """Where this process's run has its slots, if it has them in a folder."""
    return os.environ.get("SLOTFS_SLOTS") or ("/slots" if os.path.exists("/slots/CONTEXT.md") else None)


def ask(
    name: str, fields: object, *, home: str | None = None, seconds: float | None = None, **about: object
) -> "Any":
    """Return the result. If the daemon ends before it answers, its successor is asked.

    With `seconds` it uses only the socket, on which it can stop waiting, and may raise TimeoutError.
    """
    slots, home = slots_folder(), home or store_path()
    origin = {"id": os.urandom(8).hex(), "slots": slots, "mission": os.environ.get("SLOTFS_MISSION")}
    try:
        origin["folder"] = as_text(os.getcwdb())
    except FileNotFoundError:
        origin["folder"] = None
    for attempt in range(_ATTEMPTS):
        line = (
            to_json([name, fields, origin | about | {"attempt": attempt}]).encode(errors="surrogatepass")
            + b"\n"
        )
        if len(line) > LARGEST_REQUEST:
            raise UsageError("That is more than one request can carry. Write it in parts of at most 24 MiB.")
        if reply := _in_run(slots, home, line) if slots else _on_host(home, line, seconds):
            if "via" in reply:
                reply = _redirected(reply, line, slots, home)
            raise_reported_error(reply)
            return reply["result"]
    raise NoDaemon


def _parsed(reply: bytes) -> "dict[str, Any]":
    """Empty if it was cut short."""
    fields = from_json(reply.decode()) if reply.endswith(b"\n") else {}
    if fields and fields.get("protocol") != PROTOCOL:
        raise OtherRelease
    return fields


def connect(home: str) -> _socket.socket:
    """By way of a descriptor, since a socket's address holds only 107 bytes."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        state = os.open(f"{home}/.slotfs", os.O_PATH | os.O_DIRECTORY)
        try:
            connection.connect(f"/proc/self/fd/{state}/daemon.sock")
        finally:
            os.close(state)
    except OSError:
        connection.close()
        raise
    return connection


def _on_host(home: str, line: bytes, seconds: float | None = None) -> "dict[str, Any]":
    try:
        connection = connect(home)
    except ConnectionError:
        raise NoDaemon from None
    except OSError as error:  # A sandbox may forbid sockets or hide the store, and still show the tree.
        if seconds is not None:
            raise NoDaemon from None
        if (tree := _tree_of(home)) and (reply := _through_first([tree], line)):
            return reply
        if error.errno == errno.EACCES:
            raise SlotfsError(
                f"The store {home} belongs to another user. Name your own with --home."
            ) from None
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            raise NoDaemon from None
        raise SlotfsError(
            f"The daemon's socket cannot be used here ({error.strerror}), and its tree is not in sight."
            " Run `slotfs mount` outside this sandbox, and let the sandbox see the mount point."
        ) from None
    try:
        connection.settimeout(seconds)
        connection.sendall(line)
        parts = [connection.recv(1 << 16)]
        while parts[-1] and not parts[-1].endswith(b"\n"):
            parts.append(connection.recv(1 << 20))
        return _parsed(b"".join(parts))
    except ConnectionError:
        return {}
    finally:
        connection.close()


def _tree_of(home: str) -> str | None:
    from fsmount.host.mounts import trees_of

    return next((tree.point for tree in trees_of(home)), None)


def _in_run(slots: str, home: str, line: bytes) -> "dict[str, Any]":
    try:
        folders = [f"{slots}/{name}" for name in sorted(os.listdir(slots), key=lambda name: name != "memory")]
    except OSError as error:
        raise SlotfsError(
            f"Cannot list $SLOTFS_SLOTS, {slots}: {error.strerror}. Outside a run, unset it."
        ) from None
    folders = [*folders[:1], SANDBOX_TOP, *folders[1:]]
    # One that can be written takes a request of any size.
    folders.sort(key=lambda folder: not os.access(f"{folder}/.slot/rpc", os.W_OK))
    return _through_first(folders, line) or _on_host(home, line)


def _through_first(folders: list[str], line: bytes) -> "dict[str, Any]":
    """Ask through the first of the folders that a daemon serves. Empty if there is none."""
    for folder in folders:
        try:
            return _parsed(_through(folder, line))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENOTCONN):
                raise
    return {}


def _through(folder: str, line: bytes) -> bytes:
    try:
        with open(f"{folder}/.slot/rpc", "r+b", buffering=0) as file:
            rest = memoryview(line)
            while rest:
                rest = rest[file.write(rest) :]
            file.seek(0)
            return file.readall()
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EACCES):
            raise
    # A read-only bind allows no writing, so the request is spelt out as a path.
    digits, at = line.hex(), os.open(f"{folder}/.slot", os.O_PATH)
    for start in range(0, len(digits), _DIGITS_IN_A_NAME):
        part, is_last = digits[start : start + _DIGITS_IN_A_NAME], start + _DIGITS_IN_A_NAME >= len(digits)
        try:
            inner = os.open(f"rpc{'+?'[is_last]}{part}", os.O_RDONLY if is_last else os.O_PATH, dir_fd=at)
        finally:
            os.close(at)
        at = inner
    with open(at, "rb", buffering=0) as file:
        return file.readall()


def _redirected(reply: "dict[str, Any]", line: bytes, slots: str | None, home: str) -> "dict[str, Any]":
    """Follow `via`. The reply's error stands if that slot is out of reach."""
    tried = []
    while (via := reply.get("via")) and via not in tried:
        tried.append(via)
        address, name = via
        folder = f"{slots}/{name}" if slots else (tree := _tree_of(home)) and f"{tree}/{address}"
        reply = (folder and _through_first([folder], line)) or reply
    return reply
