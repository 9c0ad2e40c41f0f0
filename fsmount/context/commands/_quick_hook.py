"""`slotfs hook` as a script for `python -IS`. An agent waits for it at many of its calls.

Importing the client takes three times as long as the daemon does to answer. So after a call, the input goes
to the daemon as it is, in the frame that `cli/client.py` describes. All else is left to the command.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys
import time

_SECONDS = 1.5
_RPC_IN_SANDBOX = "/slots/memory/.slot/rpc"


def _request(origin: str = "") -> bytes:
    start = f'["hook",{{"program":"{sys.argv[2]}","moment":"{sys.argv[3]}","deadline":'
    start += f'{time.monotonic() + _SECONDS},"given":'
    end = f'}},{{{origin}"id":"{posix.urandom(8).hex()}"}}]\n'
    return start.encode() + sys.stdin.buffer.read().replace(b"\n", b" ") + end.encode()


def _reply() -> bytes | None:
    """None if it has not asked."""
    slots, store = posix.environ.get(b"SLOTFS_SLOTS"), posix.environ.get(b"SLOTFS_HOME")
    _signal.setitimer(_signal.ITIMER_REAL, _SECONDS)  # It ends this process, whatever that waits for.
    if slots == b"/slots" and posix.access(_RPC_IN_SANDBOX, posix.W_OK):
        with open(_RPC_IN_SANDBOX, "r+b", buffering=0) as file:
            file.write(_request('"slots":"/slots",'))
            file.seek(0)
            return file.readall()
    if store and not slots and posix.access(store + b"/.slotfs/daemon.sock", posix.W_OK):
        connection = _socket.socket(_socket.AF_UNIX)
        connection.connect(f"/proc/self/fd/{posix.open(store + b'/.slotfs', posix.O_PATH)}/daemon.sock")
        connection.sendall(_request())
        with open(connection.detach(), "rb") as replies:
            return replies.readline()
    _signal.setitimer(_signal.ITIMER_REAL, 0)
    return None


if __name__ == "__main__":
    if sys.argv[3] != "tool" and (reply := _reply()) is not None:
        sys.stdout.buffer.write(reply.partition(b',"result":')[2][:-2])
    else:
        sys.path.append(__file__.rsplit("/", 4)[0])
        from fsmount.context.commands.hook import hook

        hook.function(*sys.argv[2:])
    sys.stdout.flush()
    posix._exit(0)
