"""The little of the kernel's FUSE protocol that a takeover speaks itself. It is a stable interface."""

import os
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct("IIQQIII4x")
_REPLY = struct.Struct("IiQ")
_NOTIFY_RESEND, _IS_RESENT = 7, 1 << 63
_BUFFER = 17 << 20  # The kernel wants room for the largest write that it might send.


class Opcode(IntEnum):
    FORGET = 2
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    WRITE = 16
    INIT = 26
    OPENDIR = 27
    CREATE = 35
    INTERRUPT = 36
    BATCH_FORGET = 42
    RENAME2 = 45


# How many bytes stand before the names.
_FIXED_PART = {
    Opcode.MKNOD: 16,
    Opcode.MKDIR: 8,
    Opcode.CREATE: 16,
    Opcode.LINK: 8,
    Opcode.RENAME: 8,
    Opcode.RENAME2: 16,
}


class KernelRequest(NamedTuple):
    opcode: int
    unique: int
    node: int
    thread: int
    body: bytes

    @property
    def names(self) -> list[str]:
        start = _FIXED_PART.get(Opcode(self.opcode), 0)
        return self.body[start:].decode(errors="surrogateescape").split("\0")

    def fields(self, layout: str) -> tuple[int, ...]:
        return struct.unpack_from(layout, self.body)

    @property
    def forgets(self) -> list[tuple[int, ...]]:
        """Nodes, with their lookups."""
        if self.opcode == Opcode.BATCH_FORGET:
            return list(struct.iter_unpack("QQ", self.body[8:]))
        return [(self.node, *self.fields("Q"))] if self.opcode == Opcode.FORGET else []


def resend(device: int) -> None:
    """Have the kernel repeat each request that was read and not answered. It can since Linux 6.9."""
    os.write(device, _REPLY.pack(_REPLY.size, _NOTIFY_RESEND, 0))


def answer(device: int, request: KernelRequest, body: bytes = b"", error: int = 0) -> None:
    os.write(device, _REPLY.pack(_REPLY.size + len(body), -error, request.unique) + body)


def read_resent(device: int) -> Iterator[KernelRequest]:
    """They come first, with FORGETs among them. Another `resend` has to follow."""
    os.set_blocking(device, False)
    try:
        while True:
            data = os.read(device, _BUFFER)
            _, opcode, unique, node, _, _, thread = HEADER.unpack_from(data)
            if opcode in (Opcode.FORGET, Opcode.BATCH_FORGET, Opcode.INIT) or unique & _IS_RESENT:
                yield KernelRequest(opcode, unique, node, thread, data[HEADER.size :])
            elif opcode != Opcode.INTERRUPT:
                return
    except BlockingIOError:
        return
    finally:
        os.set_blocking(device, True)
