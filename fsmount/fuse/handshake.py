"""Amending what libfuse agrees with the kernel, which pyfuse3 gives no say in.

By default the kernel drops a file's pages whenever it sees a new modification time, also after a write
that it passed on itself, so every file just written is read back the slow way. We know better when pages
are stale, and say so at `open` and on a timer. The answer to the first request is therefore caught in a
pipe, and sent on with that flag cleared. Its layout is part of the kernel's stable interface.
"""

import os
import socket
import struct

from fsmount.fuse.wire import HEADER, Opcode

_AUTO_INVAL_DATA = 1 << 12
_PARALLEL_DIROPS = 1 << 18  # So that one slow lookup does not hold up the others in its folder.
_EVERY_FLAG = (1 << 23) - 1  # Up to MAX_PAGES, without which libfuse's buffer would be too small.
# `flags` of fuse_init_out, after a header of 16 bytes and three other fields.
_FLAGS, _FLAGS_AT = struct.Struct("I"), 28


class Handshake:
    def __init__(self, fd: int) -> None:
        """Call while libfuse handles INIT, before it answers."""
        self._fd, self._device = fd, os.dup(fd)
        self._caught, inlet = os.pipe()
        os.dup2(inlet, fd, inheritable=False)
        os.close(inlet)

    def finish(self) -> None:
        """Call once it has answered."""
        os.dup2(self._device, self._fd, inheritable=False)
        answer = bytearray(os.read(self._caught, 4096))
        if len(answer) >= _FLAGS_AT + _FLAGS.size:
            (flags,) = _FLAGS.unpack_from(answer, _FLAGS_AT)
            _FLAGS.pack_into(answer, _FLAGS_AT, flags & ~_AUTO_INVAL_DATA | _PARALLEL_DIROPS)
        os.write(self._fd, answer)
        os.close(self._device)
        os.close(self._caught)


class Adoption:
    """For a mount that has had its INIT. libfuse insists on one, so it starts on a socket that has one."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._kernel, ours = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.fd = ours.detach()
        body = struct.pack("IIII", 7, 31, 0, _EVERY_FLAG)
        self._kernel.send(HEADER.pack(HEADER.size + len(body), Opcode.INIT, 2, 0, 0, 0, 0) + body)

    def finish(self) -> None:
        """Call once libfuse has answered."""
        os.dup2(self._device, self.fd, inheritable=False)
        self._kernel.close()
