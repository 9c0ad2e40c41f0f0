"""The barest client of the daemon's socket, for those that cannot afford an import."""

import _socket
import os


def store_path() -> str:
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.path.expanduser(os.environ.get("SLOTFS_HOME") or f"{data}/slotfs")


def exchange(line: bytes) -> bytes:
    """The reply to one request. Raises OSError if there is none."""
    connection, state = _socket.socket(_socket.AF_UNIX), os.open(f"{store_path()}/.slotfs", os.O_PATH)
    try:
        connection.connect(f"/proc/self/fd/{state}/daemon.sock")
        connection.sendall(line)
        with open(connection.fileno(), "rb", closefd=False) as replies:
            if not (reply := replies.readline()).endswith(b"\n"):
                raise ConnectionResetError
            return reply
    finally:
        connection.close()
        os.close(state)


def exchange_in_slot(folder: str, line: bytes) -> bytes:
    """The same for an agent, by way of a slot that it may write."""
    with open(f"{folder}/.slot/rpc", "r+b", buffering=0) as file:
        while line:
            line = line[file.write(line) :]
        file.seek(0)
        return file.readall()
