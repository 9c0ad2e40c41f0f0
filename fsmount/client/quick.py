"""The usual path of `recall` and `remember`: one request, with next to nothing imported.

Whatever is unusual, such as no daemon or a read-only slot, is left to `client/slots.py`.
"""

import json
import os

from fsmount import PROTOCOL
from fsmount.host.control_socket import exchange, exchange_in_slot
from policy.errors import raise_reported_error


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def printout(name: str, fields: dict[str, object], slot: str) -> tuple[str, str] | None:
    """The text and the notice that the daemon has for this request, or None if it was not answered."""
    line = json.dumps([name, fields]).encode() + b"\n"
    try:
        reply = _ask(line, slot, fields)
    except (OSError, ValueError):
        return None
    if reply is None:
        return None
    raise_reported_error(answer := json.loads(reply))
    return answer["result"]["text"], answer["result"]["notice"]


def _ask(line: bytes, slot: str, fields: dict[str, object]) -> bytes | None:
    if not (slots := os.environ.get("SLOTFS_SLOTS")):
        about = json.loads(exchange(b'["hello",{}]\n')).get("result", {})
        config = os.environ.get("SLOTFS_CONFIG") or about.get("config")
        if (about.get("protocol"), about.get("config")) != (PROTOCOL, config):
            return None
        if about["is_owner"]:
            return exchange(line)
        slots = about["slots"]
    if not slots or fields["mission"] or fields.get("everything") or slot not in os.listdir(slots):
        return None
    return exchange_in_slot(f"{slots}/{slot}", line)
