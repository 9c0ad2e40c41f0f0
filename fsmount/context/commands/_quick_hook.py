"""`slotfs hook` as a script for `python -IS`. An agent waits for it at many of its calls.

Importing the client takes three times as long as the daemon does to answer. So after a call, the input goes
to the socket as it is, in the frame that `cli/client.py` describes. All else is left to the command.
"""

import _socket
import posix
import sys
import time

_SECONDS = 1.5


def _pass_on(program: str, moment: str, home: bytes) -> None:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(_SECONDS)
    connection.connect(f"/proc/self/fd/{posix.open(home + b'/.slotfs', posix.O_PATH)}/daemon.sock")
    start = f'["hook",{{"program":"{program}","moment":"{moment}","deadline":{time.monotonic() + _SECONDS}'
    given, origin = sys.stdin.buffer.read().replace(b"\n", b" "), posix.urandom(8).hex().encode()
    connection.sendall(b'%b,"given":%b},{"id":"%b"}]\n' % (start.encode(), given, origin))
    reply = b""
    while not reply.endswith(b"\n") and (part := connection.recv(1 << 16)):
        reply += part
    sys.stdout.buffer.write(reply.partition(b',"result":')[2][:-2])


if __name__ == "__main__":
    store = b"SLOTFS_SLOTS" not in posix.environ and posix.environ.get(b"SLOTFS_HOME")
    if store and sys.argv[3] != "tool" and posix.access(store + b"/.slotfs/daemon.sock", posix.W_OK):
        _pass_on(sys.argv[2], sys.argv[3], store)
    else:
        sys.path.append(__file__.rsplit("/", 4)[0])
        from fsmount.context.commands.hook import hook

        hook.function(*sys.argv[2:])
    sys.stdout.flush()
    posix._exit(0)
