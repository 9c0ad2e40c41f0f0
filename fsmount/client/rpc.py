"""Asking the daemon about one slot, by way of the slot itself. It works inside a run and outside one."""

import contextlib
import json
import os
import time
from collections.abc import Mapping

from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.host.control_socket import exchange_in_slot
from fsmount.notes.facts import LARGEST_TEXT, LONGEST_WORDS
from fsmount.protocol import Audience, R
from policy.addresses import Address
from policy.errors import SlotfsError
from policy.names import CONTROL_FOLDER, RPC_FILE, behind_socket
from policy.notes.warnings import NoteWarning

_LONGEST_NAME = 1024  # FUSE's own limit, which is above that of disks.


def ask_slot(folder: str, request: protocol.Request[R]) -> R:
    """Raises SlotfsError with the daemon's reason, or OSError if the slot cannot be reached."""
    if served := behind_socket(folder):
        line = protocol.encode_request(request).decode()
        with contextlib.closing(Daemon(served[0])) as daemon:
            reply = daemon.ask(protocol.InSlot(Address(served[1]), line, os.urandom(8).hex()))
        return protocol.decode_reply(request, reply.encode())
    controls = f"{folder}/{CONTROL_FOLDER}"
    try:
        if request.audience is Audience.READER and len(name := protocol.name_for(request)) <= _LONGEST_NAME:
            with open(f"{controls}/{name}", "rb", buffering=0) as file:
                return protocol.decode_reply(request, file.read())
        return protocol.decode_reply(request, exchange_in_slot(folder, protocol.encode_request(request)))
    except FileNotFoundError:
        if not os.path.exists(f"{controls}/status") or os.path.exists(f"{controls}/{RPC_FILE}"):
            raise
        raise SlotfsError(
            f"The daemon is of an older slotfs. The owner has to mend that: {protocol.UPGRADE}."
            f" Until then, write to {controls}/remember or {controls}/propose."
        ) from None


def hand_in(folder: str, request: protocol.Request[R]) -> R:
    attempt = Attempt(folder)
    try:
        return ask_slot(folder, request)
    except OSError as error:
        if is_copy(folder):
            raise SlotfsError(f"{folder} is a plain folder in this run. Edit its files directly.") from None
        raise SlotfsError(attempt.explain(error)) from None


def is_copy(folder: str) -> bool:
    """Whether it is not served by the daemon, as in a `tidy`."""
    return os.path.isdir(folder) and not os.path.exists(f"{folder}/{CONTROL_FOLDER}")


def remember(
    folder: str, text: bytes | None, replaces: str | None = None, *, anywhere: bool = False
) -> protocol.Remembered:
    """Without a `text`, it forgets."""
    # One more than the limit is refused already.
    words = replaces and replaces[: LONGEST_WORDS + 1].replace("\0", " ").encode(errors="replace").decode()
    return hand_in(folder, protocol.Remember(text and text[: LARGEST_TEXT + 1], words, anywhere))


def propose(folder: str, fields: Mapping[str, str | None]) -> protocol.Proposed:
    text = json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False)
    return hand_in(folder, protocol.Propose(text.encode(errors="replace")[: LARGEST_TEXT + 1]))


def warnings_in(folder: str) -> list[NoteWarning]:
    """None for a scratchpad that is bound directly, past the daemon."""
    with contextlib.suppress(OSError, SlotfsError):
        return ask_slot(folder, protocol.GetWarnings())
    return []


def read_core(folder: str) -> protocol.Core:
    try:
        return ask_slot(folder, protocol.GetCore())
    except OSError as error:
        return protocol.Core(None, f"The memory cannot be opened: {error.strerror}. See `slotfs status`.")


class Attempt:
    """File calls that this thread is about to make in these slots. The kernel passes on only an errno."""

    def __init__(self, *folders: str) -> None:
        self._folders, self._since = folders, time.time()

    def explain(self, error: OSError) -> str:
        """Why a slot refused, else the errno's own text."""
        for folder in self._folders:
            with contextlib.suppress(OSError, SlotfsError):
                if reason := ask_slot(folder, protocol.Explain(error.errno or 0, self._since)):
                    return reason
        return f"{str(error.strerror).removesuffix('.')}."
