"""`.slot/rpc`: the router's other pipe, for callers who cannot reach the socket.

A caller writes one request, and then reads the reply. A read-only bind allows no writing, so a request can
also be spelt as a path, in hexadecimal: any number of folders `rpc+DIGITS`, and then the file `rpc?DIGITS`.
"""

import errno
import os
import re
import stat
from collections.abc import Sequence
from functools import partial
from typing import Any

from backends.anchor import failure
from fsmount.cli.client import LARGEST_REQUEST
from fsmount.daemon import router
from fsmount.daemon.call import Door
from fsmount.daemon.core import Core
from fsmount.vfs.nodes import Handle, Node
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.base import Folder, Text, TextHandle
from policy.callers import Caller
from policy.names import RPC_FILE

_MOST_PARTS = 1000
_PART = re.compile(rf"{RPC_FILE}[+?](?:[0-9a-f]{{2}})+")


def register(core: Core) -> None:
    core.slots.unlisted_controls = partial(_node_named, core)


def _node_named(core: Core, slot: Slot | None, name: str, depth: int = 0) -> Node | None:
    if name != RPC_FILE and not _PART.fullmatch(name):
        return None
    return _Part(core, slot, depth) if name.startswith(f"{RPC_FILE}+") else RpcFile(core, slot)


class _Part(Folder):
    def __init__(self, core: Core, slot: Slot | None, depth: int) -> None:
        super().__init__(slot)
        self._core, self._depth = core, depth

    def add_name(self, parent: Node, name: str) -> None:
        super().add_name(parent, name)
        self.path = parent.path  # Or their paths would take the square of a request's size.

    async def names(self) -> Sequence[str]:
        return ()

    async def has(self, name: str) -> bool:
        return self._depth < _MOST_PARTS and bool(_PART.fullmatch(name))

    def make(self, name: str) -> Node:
        node = _node_named(self._core, self.slot, name, self._depth + 1)
        assert node is not None
        return node


class RpcFile(Text):
    mode = stat.S_IFREG | 0o644

    def __init__(self, core: Core, slot: Slot | None) -> None:
        super().__init__(slot=slot)
        self._core = core

    async def answer(self, caller: Caller, request: bytes, *, is_writable: bool) -> bytes:
        door = Door(self.slot.spec.address if self.slot else None, is_writable)
        return await router.answer(self._core, caller, door, request)

    async def open(self, caller: Caller, flags: int) -> Handle:
        self.check_read(caller)
        if self.name == RPC_FILE:
            return _Exchange(self, caller) if flags & os.O_ACCMODE else TextHandle(self, caller, b"")
        parts, node = [self.name], self.parent
        while isinstance(node, _Part):
            parts.append(node.name)
            node = node.parent
        request = bytes.fromhex("".join(part[len(RPC_FILE) + 1 :] for part in reversed(parts)))
        return TextHandle(self, caller, await self.answer(caller, request, is_writable=False))

    def resume(self, caller: Caller, saved: Sequence[Any]) -> Handle:
        if saved[0] == "exchange":
            return _Exchange(self, caller, *saved[1:])
        return super().resume(caller, saved)


class _Exchange(Handle):
    node: RpcFile

    def __init__(self, node: RpcFile, caller: Caller, request: bytes = b"", reply: bytes = b"") -> None:
        super().__init__(node, caller)
        self._request, self._reply = request, reply

    def saved(self) -> tuple[object, ...]:
        return "exchange", self._request, self._reply

    async def finish_write(self, offset: int, data: bytes) -> bool:
        return bool(self._reply) or len(self._request) == offset + len(data)

    async def write(self, offset: int, data: bytes) -> int:
        if self._reply or len(request := self._request + data) > LARGEST_REQUEST:
            raise failure(errno.EFBIG)
        if request.endswith(b"\n"):
            self._reply = await self.node.answer(self.caller, request, is_writable=True)
        self._request = b"" if self._reply else request
        self.on_change(self)
        return len(data)

    async def read(self, offset: int, size: int) -> bytes:
        return self._reply[offset : offset + size]
