"""The usual path of `recall` and `remember`: one request, with next to nothing imported.

Whatever is unusual, such as no daemon or a read-only slot, is left to `client/slots.py`.
"""

import _socket
import json
import os

from fsmount import PROTOCOL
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
        slots = os.environ.get("SLOTFS_SLOTS")
        reply = _ask_slot(slots, slot, line, fields) if slots else _ask_socket(line)
    except (OSError, ValueError):
        return None
    if reply is None:
        return None
    raise_reported_error(answer := json.loads(reply))
    return answer["result"]["text"], answer["result"]["notice"]


def _ask_slot(slots: str, slot: str, line: bytes, fields: dict[str, object]) -> bytes | None:
    if fields["mission"] or fields.get("everything") or slot not in os.listdir(slots):
        return None
    with open(f"{slots}/{slot}/.slot/rpc", "r+b", buffering=0) as file:
        while line:
            line = line[file.write(line) :]
        file.seek(0)
        return file.readall()


def _ask_socket(line: bytes) -> bytes | None:
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    if not (home := os.environ.get("SLOTFS_HOME") or f"{data}/slotfs").startswith("/"):
        return None
    connection, state = _socket.socket(_socket.AF_UNIX), os.open(f"{home}/.slotfs", os.O_PATH)
    try:
        connection.connect(f"/proc/self/fd/{state}/daemon.sock")
        with open(connection.fileno(), "rb", closefd=False) as replies:
            connection.sendall(b'["hello",{}]\n')
            about = json.loads(replies.readline()).get("result", {})
            config = os.environ.get("SLOTFS_CONFIG") or about.get("config")
            if (about.get("protocol"), about.get("is_owner"), about.get("config")) != (
                PROTOCOL,
                True,
                config,
            ):
                return None
            connection.sendall(line)
            return reply if (reply := replies.readline()).endswith(b"\n") else None
    finally:
        connection.close()
        os.close(state)
